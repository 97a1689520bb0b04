"""What the two HTTP transports share: the calls in flight, where each message goes, and how it all ends."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import count

from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure, Remote
from trunkline.wire import codec, rpc
from trunkline.wire.posix.process import within
from trunkline.wire.tasks import Tasks
from trunkline.wire.trace import tap
from trunkline_mcp.network.messages import Response
from trunkline_mcp.oauth.credentials import Credentials, NoLogin
from trunkline_mcp.protocol import as_response, revisions_in
from trunkline_mcp.upstream.http.bodies import (
    PastLimit,
    Rejection,
    is_event_stream,
    messages_in,
    read_body,
    read_rejection,
)
from trunkline_mcp.upstream.http.call import PING_SEC, HttpCall, modern_headers
from trunkline_mcp.upstream.http.client import HttpClient
from trunkline_mcp.upstream.http.event_stream import Event
from trunkline_mcp.upstream.http.evidence import broken, doubt_about
from trunkline_mcp.upstream.http.one_way import OneWay
from trunkline_mcp.upstream.http.session_check import SessionCheck
from trunkline_mcp.upstream.late import LateReplies
from trunkline_mcp.upstream.transport import (
    AwaitedExchange,
    Exchange,
    Listener,
    Question,
    Unanswered,
    ask,
    attempt_failure_of,
)

log = logging.getLogger(__name__)

_EXPIRED = AttemptFailure("connection_closed", Reach.UNSENT, "its session has expired")
_GRACE_SEC = 0.9
_HANDSHAKE_SEC = 10
_CLOSING_STEP_SEC = 0.9


class HttpTransport(ABC):
    def __init__(self, remote: Remote, listener: Listener, credentials: Credentials) -> None:
        self.reconnected = asyncio.Event()
        self._remote = remote
        self._credentials = credentials
        self._limits = remote.limits
        self._listener = listener
        self._client = HttpClient(remote, credentials)
        self._ids = count(1)
        self._tap_out, self._tap_in = tap(f"server {remote.name}", "out"), tap(f"server {remote.name}", "in")
        self._calls: dict[rpc.RequestId, HttpCall] = {}
        self._late = LateReplies()
        self._tasks = Tasks()
        self._one_way = OneWay(remote.name, self._post, self._note_problem)
        self._check_utf8 = codec.Utf8Check(f"server {remote.name}")
        self._hello: Json = {}
        self._session_check: SessionCheck | None = None
        """None while there is no session."""
        self._last_problem = ""
        self._end_cause: AttemptFailure | None = None
        self._all_told = asyncio.Event()

    @abstractmethod
    async def use_revision(self, revision: str) -> None: ...

    @abstractmethod
    async def _carry(self, call: HttpCall) -> None:
        """Send a request, and read whatever its response holds."""

    @abstractmethod
    async def _post(self, body: bytes) -> None:
        """Send a message that gets no answer."""

    @abstractmethod
    async def _leave(self) -> None:
        """Tell the server that we have finished with it."""

    @property
    def is_open(self) -> bool:
        return self._end_cause is None

    def request(
        self,
        method: str,
        params: Json,
        exchange: Exchange,
        headers: Mapping[str, str] | None = None,
        may_send: Callable[[], bool] | None = None,
    ) -> HttpCall:
        if method == "initialize":
            self._hello = params
        call = self._start(method, params, exchange, headers or {})
        call.may_send = may_send
        return call

    def notify(self, method: str, params: Json) -> None:
        self._send_soon({"method": method, "params": params})

    async def lost(self) -> str:
        await self._all_told.wait()
        assert self._end_cause
        return self._end_cause.detail

    def diagnostics(self) -> str:
        return self._last_problem

    async def close(self) -> None:
        was_open = self.is_open
        self._end_cause = self._end_cause or AttemptFailure(
            "connection_closed", Reach.UNSENT, "the gateway disconnected"
        )
        self._cut_off(Reach.HEARD)
        try:
            if was_open:
                # Cancellations must go out while the session still exists.
                await _finish(self._one_way.untaken)
                await _finish([self._tasks.start(self._one_way.attempt(self._leave()))])
        finally:
            self._late.close()
            self._tasks.cancel()
            self._one_way.untaken.cancel()
        await _finish([*self._tasks, *self._one_way.untaken])
        await self._client.close()

    async def probe(self, method: str) -> Rejection | None:
        exchange = AwaitedExchange(self._listener)
        call = self._start(method, {}, exchange, {}, is_probe=True)
        await asyncio.wait([exchange.ending], timeout=PING_SEC)
        if call.is_over:
            return call.rejection
        call.withdraw(f"no answer within {PING_SEC} s")
        if self._session_check and any(it.reach >= Reach.SENT for it in self._calls.values()):
            self._session_check.heard()
            return None  # It may only be busy with those.
        return Rejection(None)

    async def can_start_anew(self) -> bool:
        """The trial session is ended at once. The hub opens the next, since it must know of a restart."""
        trial = type(self)(self._remote, self._listener, self._credentials)
        try:
            async with asyncio.timeout(_HANDSHAKE_SEC):
                await ask(trial, self._listener, "initialize", self._hello)
        except (Unanswered, TimeoutError):
            return False
        finally:
            await trial.close()
        return True

    def expire(self) -> None:
        self._lose(_EXPIRED, _GRACE_SEC)

    def _start(
        self,
        method: str,
        params: Json,
        exchange: Exchange,
        headers: Mapping[str, str],
        *,
        is_probe: bool = False,
    ) -> HttpCall:
        request_id, own = next(self._ids), modern_headers(method, params, headers)
        body = codec.encode_message({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        if self._tap_out:
            self._tap_out(body)
        call = HttpCall(
            request_id, method, body, own, exchange, self.notify, self._forget, self._late, is_probe
        )
        self._calls[request_id] = call
        if self._end_cause:
            asyncio.get_running_loop().call_soon(call.fail, self._end_cause)
        call.task = self._tasks.start(self._run(call))
        return call

    async def _run(self, call: HttpCall) -> None:
        try:
            if self._session_check and not (call.is_probe or call.is_over):
                await self._session_check.before_request()
            if not call.is_over:
                await self._carry(call)
        except PastLimit as error:
            call.reply(error)
        except NoLogin as error:
            self._lose(broken(error, Reach.UNSENT), _GRACE_SEC)
            call.fail(broken(error, call.reach))
        except Exception as error:  # Whatever went wrong, the evidence holds and the exchange must be told.
            call.fail(broken(error, call.reach))
        call.task_is_ending()

    def _forget(self, call: HttpCall) -> None:
        del self._calls[call.id]
        if self._end_cause and not self._calls:
            self._all_told.set()
        if call.rejection and not call.is_probe:
            self._suspect(call.rejection)

    def _suspect(self, rejection: Rejection) -> None:
        if self._session_check and self.is_open:
            self._session_check.suspect(rejection)

    def _send_soon(self, message: Json) -> None:
        if self.is_open:
            self._one_way.send_soon(message)

    def _note_problem(self, problem: str) -> None:
        self._last_problem = problem

    def _answer(self, request_id: rpc.RequestId, reply: rpc.Result | rpc.RpcError) -> None:
        self._send_soon({"id": request_id, **as_response(reply)})

    async def _acknowledged(self, response: Response) -> None:
        if not response.is_success:
            self._last_problem = self._client.attempt_failure(response, Reach.SENT).detail
            self._suspect(await read_rejection(response, self._limits))
        elif not is_event_stream(response):
            await read_body(response, self._limits)  # Only so that the connection can be used again.

    async def _turned_down(self, response: Response, call: HttpCall) -> None:
        """End a call whose POST got no success. The client has already judged a 401 or a 403."""
        rejection = call.rejection = await read_rejection(response, self._limits)
        if await self._met_expired_session(call, rejection):
            return call.fail(replace(_EXPIRED, reach=Reach.REFUSED, status=rejection.status))
        if rejection.error and call.is_answered_by(rejection):
            return call.reply(rejection.error)
        is_trusted = rejection.status == 429 and (self._remote.trusts_429 or not call.has_effects)
        attempt_failure = self._client.attempt_failure(response, Reach.REFUSED if is_trusted else call.reach)
        if rejection.error and rejection.error_id == call.id and rejection.status != 401:
            attempt_failure = replace(
                attempt_failure,
                detail=f"{attempt_failure.detail}; {attempt_failure_of(rejection.error).detail}",
            )
        elif call.method == "initialize" and (named := revisions_in(rejection.words)):
            attempt_failure = replace(
                attempt_failure, detail=f"{attempt_failure.detail}, and named MCP {', '.join(named)}"
            )
        if call.has_effects and attempt_failure.reach is Reach.SENT:
            attempt_failure = replace(
                attempt_failure, detail=attempt_failure.detail + doubt_about(response.status_code)
            )
        return call.fail(attempt_failure)

    async def _met_expired_session(self, call: HttpCall, rejection: Rejection) -> bool:
        check = self._session_check
        if not check or call.is_probe or rejection.names_unknown_method:
            return False
        call.awaits_proof = True
        if call.has_effects:
            return rejection.status == 404 and await check.proves_refusal(rejection)
        return rejection.status in (400, 404) and await check.is_gone()

    def _on_event(self, event: Event, owner: HttpCall | None = None) -> Awaitable[object] | None:
        """`owner` is the call on whose own stream the event came. Returns any pause before the next."""
        untaken = len(self._one_way.untaken)
        if event.kind == b"message":
            self._on_message(event.data, owner)
        return self._one_way.pause_if_grown(untaken)

    def _on_message(self, text: bytes, owner: HttpCall | None) -> None:
        try:
            for message in messages_in(text, self._limits):
                self._route(message, owner)
        except PastLimit as error:
            self._last_problem = str(error)
            request_id = error.members.get("id")
            if "method" not in error.members:
                if call := owner or self._calls.get(rpc.own_id(request_id)):
                    call.reply(error)
                return
            if owner:
                owner.evidence.reach = Reach.HEARD
            if request_id is not None:
                self._answer(request_id, rpc.RpcError(rpc.INVALID_REQUEST, f"Refused: {error}"))

    def _route(self, message: Json, owner: HttpCall | None) -> None:
        if self._tap_in:
            self._tap_in(codec.encode(message))
        if self._session_check:
            self._session_check.heard()
        if "method" not in message and type(message.get("id")) is str:
            message["id"] = rpc.own_id(message["id"])
        if owner and owner.is_over and ("method" in message or message.get("id") != owner.id):
            return
        listener = owner.exchange if owner else self._listener
        params = message["params"] if isinstance(message.get("params"), dict) else {}
        if owner and "method" in message:
            owner.evidence.reach = Reach.HEARD
        try:
            match message:
                case {"method": str(method), "id": int() | float() | str() as request_id}:
                    listener.asked(Question(request_id, method, params, partial(self._answer, request_id)))
                case {"method": str(method)}:
                    listener.notified(method, params)
                case {"id": int() | float() as request_id} if request_id in self._calls:
                    self._calls[request_id].reply(rpc.as_reply(message))
                case {"id": int() | float() as request_id}:
                    self._late.hear(request_id, rpc.as_reply(message))
                case {"error": dict()} if owner and message.get("id") is None:
                    owner.reply(rpc.as_reply(message))
        except Exception:  # One bad message must not cost the ones behind it.
            log.exception("handling a message from a server failed")

    def _lose(self, failure: AttemptFailure, grace: float) -> None:
        """End the transport. Calls that have been sent get `grace` seconds to learn their own fate."""
        if self.is_open:
            self._end_cause = failure
            self._cut_off(Reach.REFUSED)
            self._tasks.start(self._cut_off_after(grace))

    async def _cut_off_after(self, grace: float) -> None:
        await within(grace, self._all_told)
        self._cut_off(Reach.HEARD, spared=[call for call in self._calls.values() if call.awaits_proof])

    def _cut_off(self, furthest: Reach, spared: Collection[HttpCall] = ()) -> None:
        assert self._end_cause
        for call in list(self._calls.values()):
            if call.reach <= furthest and call not in spared:
                call.fail(replace(self._end_cause, reach=call.reach))
        if not self._calls:
            self._all_told.set()


async def _finish(tasks: Iterable[asyncio.Task[None]]) -> None:
    if running := list(tasks):
        await asyncio.wait(running, timeout=_CLOSING_STEP_SEC)
