"""A connection to an MCP server, which hides its era and its transport from the hub."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import replace
from itertools import count

import anyio

from trunkline.events.record import Json
from trunkline.hub.connection import (
    Asker,
    AttemptListener,
    Connection,
    Remote,
    ServerFault,
    Setback,
    Target,
)
from trunkline.hub.verdict import Reach
from trunkline.wire import rpc
from trunkline_mcp import headers, protocol
from trunkline_mcp.upstream.greeting import Greeter
from trunkline_mcp.upstream.own_requests import Unanswered, ask, modern_meta, setback_of
from trunkline_mcp.upstream.questions import Questions
from trunkline_mcp.upstream.transport import Pending, Question
from trunkline_mcp.upstream.watching import LegacyWatch, ModernWatch

log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def connect(target: Target, notified: Callable[[str, Json], None]) -> AsyncIterator[Connection]:
    connection = _Connection(target, notified)
    try:
        yield connection
    finally:
        with anyio.CancelScope(shield=True):
            await connection.close()


class _Attempt:
    """One request for a client. As an Exchange, it hears what comes on that request's own stream."""

    pending: Pending

    def __init__(
        self, connection: "_Connection", token: int, asker: Asker, listener: AttemptListener
    ) -> None:
        self.client = asker.identity
        self.listener = listener
        self.is_heard = False
        self.has_asked = False
        """A question came while this was the only call that the server could be working on."""
        self._connection = connection
        self._token = token

    def withdraw(self, reason: str) -> Reach:
        reach = self._in_the_light_of_what_was_heard(self.pending.withdraw(reason))
        self._retire()
        if reach >= Reach.SENT:
            self._connection.questions.abandoned(self.client)
        return reach

    def notified(self, method: str, params: Json) -> None:
        self._connection.notified(method, params, self)

    def asked(self, question: Question) -> None:
        self._connection.questions.ask(question, self)

    def replied(self, reply: rpc.Reply) -> None:
        if isinstance(reply, rpc.Result) and isinstance(reply.value, dict):
            self._retire()
            self._connection.sanitize(reply.value)
            self.listener.answered(reply.value)
        else:
            self.failed(setback_of(reply))

    def failed(self, setback: Setback) -> None:
        self._retire()
        if setback.kind in ("connection_closed", "http_error") and setback.reach >= Reach.SENT:
            self._connection.questions.abandoned(self.client)
        if setback.error:  # Our own errors carry their record in `data`.
            self._connection.sanitize({"_meta": setback.error.get("data")})
        self.listener.failed(replace(setback, reach=self._in_the_light_of_what_was_heard(setback.reach)))

    def _retire(self) -> None:
        del self._connection.attempts[self._token], self.pending

    def _in_the_light_of_what_was_heard(self, reach: Reach) -> Reach:
        return Reach.HEARD if self.is_heard or (self.has_asked and reach is Reach.SENT) else reach


class _Connection:
    def __init__(self, target: Target, notified: Callable[[str, Json], None]) -> None:
        self.capabilities: Json = {}
        self.instructions: str | None = None
        self.attempts: dict[int, _Attempt] = {}
        self.questions = Questions(self.attempts.values, target.roots)
        self._target = target
        self._pass_on = notified
        self._is_modern = self._is_gateway = False
        self._tokens = count(1)
        self._schemas: dict[str, Json] = {}
        """Of the tools whose arguments may have to be repeated in HTTP headers."""
        self._watch: LegacyWatch | ModernWatch | None = None
        self._greeter = Greeter(target, self)

    @property
    def is_open(self) -> bool:
        return self._greeter.transport.is_open

    async def greet(self) -> None:
        revision, result = await self._greeter.greet()
        capabilities, instructions = result.get("capabilities"), result.get("instructions")
        self.capabilities = capabilities if isinstance(capabilities, dict) else {}
        self.instructions = instructions if isinstance(instructions, str) else None
        self._is_modern = revision == protocol.MODERN
        self._is_gateway = protocol.is_gateway(self.capabilities)
        watch = ModernWatch if self._is_modern else LegacyWatch
        self._watch = watch(self._greeter.transport, self, self.capabilities)

    async def list_page(self, cursor: str | None) -> tuple[list[object], str | None]:
        params: Json = {"cursor": cursor} if cursor else {}
        if self._is_modern:
            params["_meta"] = modern_meta(Asker())
        try:
            page = await ask(self._greeter.transport, self, "tools/list", params)
        except Unanswered as failure:
            if failure.code is not None and "tools" not in self.capabilities:
                return [], None
            raise failure.as_fault("list_failed") from None
        tools = page.get("tools", None if "tools" in self.capabilities else [])
        if not isinstance(tools, list):
            raise ServerFault("list_failed", 'the answer to tools/list has no "tools" list')
        following = page["nextCursor"] if isinstance(page.get("nextCursor"), str) else None
        return [tool for tool in tools if self._admit(tool)], following

    def request(self, method: str, params: Json, asker: Asker, listener: AttemptListener) -> _Attempt:
        token = next(self._tokens)
        # Progress is always asked for: it is evidence of delivery.
        meta = {**params.get("_meta", {}), "progressToken": token}
        extra_headers = None
        if self._is_modern:
            meta |= modern_meta(asker)
            if method == "tools/call" and (schema := self._schemas.get(params["name"])):
                extra_headers = headers.param_headers(schema, params.get("arguments") or {})
        attempt = self.attempts[token] = _Attempt(self, token, asker, listener)
        attempt.pending = self._greeter.transport.request(
            method, params | {"_meta": meta}, attempt, extra_headers
        )
        return attempt

    async def watch(self, uris: Collection[str], log_level: str | None) -> None:
        if self._watch:
            await self._watch.set(uris, log_level)

    def roots_changed(self) -> None:
        if not self._is_modern:
            self._greeter.transport.notify("notifications/roots/list_changed", {})

    async def lost(self) -> str:
        return await self._greeter.transport.lost()

    def last_words(self) -> str:
        return self._greeter.transport.last_words()

    async def close(self) -> None:
        if self._watch:
            self._watch.close()
        await self._greeter.transport.close()

    def sanitize(self, holder: object) -> None:
        if not self._is_gateway:
            protocol.remove_our_keys(holder)

    def notified(self, method: str, params: Json, stream_of: _Attempt | None = None) -> None:
        self.sanitize(params)
        if method == "notifications/progress":
            token = params.get("progressToken")
            if type(token) is int and (attempt := self.attempts.get(token)):
                attempt.is_heard = True
                attempt.listener.progressed(params)
        elif method == "notifications/message" and (stream_of or not self.questions.is_idle):
            if cause := stream_of or self.questions.cause():
                cause.listener.logged(params)
        elif method == "notifications/cancelled":
            self.questions.withdrawn(params.get("requestId"))
        elif method == "notifications/subscriptions/acknowledged":
            if isinstance(self._watch, ModernWatch):
                self._watch.acknowledge()
        else:
            meta = {
                key: it for key, it in protocol.meta_of(params).items() if key != protocol.SUBSCRIPTION_KEY
            }
            self._pass_on(method, protocol.with_meta(params, meta))

    def asked(self, question: Question) -> None:
        self.questions.ask(question, None)

    def _admit(self, tool: object) -> bool:
        self.sanitize(tool)
        match tool:
            case {"name": str(name), "inputSchema": dict(schema)} if self._is_modern:
                if isinstance(address := self._target.address, Remote):
                    if flaw := headers.header_flaw(schema):
                        log.warning("server %s: tool %r is left out: %s", address.name, name[:100], flaw)
                        return False
                    self._schemas[name] = schema
        return True
