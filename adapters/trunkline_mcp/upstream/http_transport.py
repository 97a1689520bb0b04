"""What the two HTTP transports share: the calls in flight, where each message goes, and how it all ends."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Mapping
from dataclasses import replace
from functools import partial
from itertools import count

import httpx2

from trunkline.events.record import Json
from trunkline.hub.connection import Remote, Setback
from trunkline.hub.verdict import Reach
from trunkline.wire import codec, rpc
from trunkline.wire.process import within
from trunkline.wire.trace import tap
from trunkline_mcp.headers import encode_value, name_of
from trunkline_mcp.oauth.credentials import Credentials
from trunkline_mcp.protocol import VERSION_KEY, as_response, meta_of
from trunkline_mcp.upstream.bodies import PastLimit, is_event_stream, messages_in, read_messages
from trunkline_mcp.upstream.evidence import broken
from trunkline_mcp.upstream.http_call import HttpCall
from trunkline_mcp.upstream.http_client import HttpClient
from trunkline_mcp.upstream.transport import Exchange, Listener, Question

log = logging.getLogger(__name__)

_REFUSALS = (401, 403, 429)
# Nobody waits for a notification or an answer of ours, so no deadline of the hub's bounds them.
_ONE_WAY_SEC = 30
_MAX_ONE_WAY = 2048
_CLOSING_STEP_SEC = 0.9


class HttpTransport(ABC):
    def __init__(self, remote: Remote, listener: Listener, credentials: Credentials) -> None:
        self._limits = remote.limits
        self._listener = listener
        self._client = HttpClient(remote, credentials)
        self._ids = count(1)
        self._tap_out, self._tap_in = tap(f"server {remote.name}", "out"), tap(f"server {remote.name}", "in")
        self._calls: dict[rpc.RequestId, HttpCall] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._one_way: set[asyncio.Task[None]] = set()
        self._last_trouble = ""
        self._ending: Setback | None = None
        self._all_told = asyncio.Event()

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
        return self._ending is None

    def request(
        self, method: str, params: Json, exchange: Exchange, headers: Mapping[str, str] | None = None
    ) -> HttpCall:
        request_id, own = next(self._ids), _modern_headers(method, params, headers or {})
        body = codec.encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
        if self._tap_out:
            self._tap_out(body)
        call = HttpCall(request_id, method, body, own, exchange, self.notify, self._forget)
        self._calls[request_id] = call
        if self._ending:
            asyncio.get_running_loop().call_soon(call.fail, self._ending)
        call.task = self._spawn(self._run(call))
        return call

    def notify(self, method: str, params: Json) -> None:
        self._send_soon({"method": method, "params": params})

    async def lost(self) -> str:
        await self._all_told.wait()
        assert self._ending
        return self._ending.detail

    def last_words(self) -> str:
        return self._last_trouble

    async def close(self) -> None:
        was_open = self.is_open
        self._ending = self._ending or Setback("connection_closed", Reach.UNSENT, "the gateway disconnected")
        self._cut_off(Reach.HEARD)
        try:
            if was_open:
                await _finish(self._one_way)  # Cancellations must go out while the session still exists.
                await _finish({self._spawn(self._attempt(self._leave()))})
        finally:
            for task in self._tasks:
                task.cancel()
        await _finish(self._tasks)
        await self._client.close()

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _run(self, call: HttpCall) -> None:
        try:
            if not call.is_over:
                await self._carry(call)
        except PastLimit as error:
            call.reply(error)
        except Exception as error:  # Whatever went wrong, the evidence holds and the exchange must be told.
            call.fail(broken(error, call.reach))

    def _forget(self, request_id: int) -> None:
        del self._calls[request_id]
        if self._ending and not self._calls:
            self._all_told.set()

    def _send_soon(self, message: Json) -> None:
        if self.is_open and len(self._one_way) < _MAX_ONE_WAY:
            task = self._spawn(self._send(message))
            self._one_way.add(task)
            task.add_done_callback(self._one_way.discard)

    async def _send(self, message: Json) -> None:
        body = codec.encode({"jsonrpc": "2.0", **message})
        if self._tap_out:
            self._tap_out(body)
        await self._attempt(self._post(body))

    async def _attempt(self, errand: Coroutine[None, None, None]) -> None:
        try:
            async with asyncio.timeout(_ONE_WAY_SEC):
                await errand
        except TimeoutError:
            self._last_trouble = f"it did not accept a message within {_ONE_WAY_SEC} s"
        except Exception as error:
            self._last_trouble = broken(error, Reach.SENT).detail

    def _answer(self, request_id: rpc.RequestId, reply: rpc.Result | rpc.RpcError) -> None:
        self._send_soon({"id": request_id, **as_response(reply)})

    async def _acknowledged(self, response: httpx2.Response) -> None:
        if not response.is_success:
            self._last_trouble = self._client.setback(response, Reach.SENT).detail
        elif not is_event_stream(response):
            await read_messages(response, self._limits)  # Only so that the connection can be used again.

    async def _error_in(
        self, response: httpx2.Response, call: HttpCall, *, named: bool
    ) -> rpc.RpcError | None:
        """The error that a failed POST gives for this call. Unless `named`, one with no id will do."""
        ids = (call.id,) if named or not response.is_client_error else (call.id, None)
        with contextlib.suppress(PastLimit, httpx2.RequestError):
            for message in await read_messages(response, self._limits):
                if message.get("id") in ids and isinstance(reply := rpc.as_reply(message), rpc.RpcError):
                    return reply
        return None

    async def _turned_down(self, response: httpx2.Response, call: HttpCall) -> None:
        """End a call whose POST got no success."""
        is_refusal = response.status_code in _REFUSALS
        setback = self._client.setback(response, Reach.REFUSED if is_refusal else call.reach)
        # An error with the call's id may come from the tool itself, so it is no proof of a refusal.
        if response.status_code != 401 and (error := await self._error_in(response, call, named=is_refusal)):
            call.reply(error)
        else:
            call.fail(setback)

    def _on_event(self, event: httpx2.ServerSentEvent, owner: HttpCall | None = None) -> None:
        """`owner` is the call on whose own stream the event came."""
        if event.event != "message":
            return
        try:
            for message in messages_in(event.data.encode(), self._limits):
                self._route(message, owner)
        except PastLimit as error:
            self._last_trouble = str(error)
            request_id = error.members.get("id")
            if "method" not in error.members:
                if call := owner or self._calls.get(request_id or 0):
                    call.reply(error)
                return
            if owner:
                owner.evidence.reach = Reach.HEARD
            if request_id is not None:
                self._answer(request_id, rpc.RpcError(rpc.INVALID_REQUEST, f"Refused: {error}"))

    def _route(self, message: Json, owner: HttpCall | None) -> None:
        if self._tap_in:
            self._tap_in(codec.encode(message))
        if owner and owner.is_over:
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
                case {"error": dict()} if owner and message.get("id") is None:
                    owner.reply(rpc.as_reply(message))
        except Exception:  # One bad message must not cost the ones behind it.
            log.exception("handling a message from a server failed")

    def _lose(self, ending: Setback, grace: float) -> None:
        """End the transport. Calls that have been sent get `grace` seconds to learn their own fate."""
        if self.is_open:
            self._ending = ending
            self._cut_off(Reach.REFUSED)
            self._spawn(self._cut_off_after(grace))

    async def _cut_off_after(self, grace: float) -> None:
        await within(grace, self._all_told)
        self._cut_off(Reach.HEARD)

    def _cut_off(self, furthest: Reach) -> None:
        assert self._ending
        for call in list(self._calls.values()):
            if call.reach <= furthest:
                call.fail(replace(self._ending, reach=call.reach))
        if not self._calls:
            self._all_told.set()


async def _finish(tasks: set[asyncio.Task[None]]) -> None:
    if tasks:
        await asyncio.wait(tasks, timeout=_CLOSING_STEP_SEC)


def _modern_headers(method: str, params: Json, mirrored: Mapping[str, str]) -> dict[str, str]:
    """Empty for a legacy request."""
    meta = meta_of(params)
    if VERSION_KEY not in meta:
        return {}
    headers = {**mirrored, "MCP-Protocol-Version": str(meta[VERSION_KEY]), "Mcp-Method": method}
    if (name := name_of(method, params)) is not None:
        headers["Mcp-Name"] = encode_value(name)
    return headers
