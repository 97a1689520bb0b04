"""The client of a wrap, as its server's connection sees it.

The server is greeted with the client's own handshake, so the two agree on a revision as they would directly.
A server that has restarted is greeted in the same words, and told again what the client had asked it to send.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.interfaces.connection import Respond, StartFailure, Withdraw
from trunkline.text import head
from trunkline.wire import rpc
from trunkline.wire.posix.process import within
from trunkline_mcp import protocol

_INITIALIZED = "notifications/initialized"
_INITIALIZED_SEC = 1  # Some clients never send it.
_MOST_GREETINGS = 16
_MOST_WAITING = 256
_MOST_STANDING = 10_000


class Greeting(Struct, eq=False):
    """An `initialize` or a `server/discover`."""

    method: str
    params: Json
    respond: Respond
    response: Json | None = None
    remembered: Json | None = None
    """The response that the client got from memory, before the server gave its own."""

    @property
    def key(self) -> str:
        """Under which its response is remembered."""
        revision = self.params.get("protocolVersion") or protocol.meta_of(self.params).get(
            protocol.VERSION_KEY
        )
        return f"{self.method} {head(str(revision), 40)}"

    @property
    def result(self) -> Json | None:
        result = (self.response or {}).get("result")
        return result if isinstance(result, dict) else None


class ConnectedHost:
    def __init__(
        self,
        info: object,
        peer: rpc.Peer,
        notified: Callable[[str, Json], None],
        give_up: Callable[[int], None],
    ) -> None:
        """`give_up` is called with an exit status if the server ends before it has ever been greeted."""
        self.info = info
        self.program = protocol.program_in(info)
        self.on_response: Callable[[Greeting], None] = lambda greeting: None
        """Hears each handshake that the server itself has answered."""
        self.notified = notified
        self.agreed: Greeting | None = None
        self._client = peer
        self._give_up = give_up
        self._greetings: list[Greeting] = []
        self._server: rpc.Peer | None = None
        self._is_listening = False
        self._settled = asyncio.Event()
        self._initialized = asyncio.Event()
        self._waiting: deque[tuple[str, Json]] = deque(maxlen=_MOST_WAITING)
        self._standing: dict[str | None, tuple[str, Json]] = {}

    def offer(self, greeting: Greeting) -> None:
        """A client may try one handshake after another, and they all go to the one process."""
        if len(self._greetings) >= _MOST_GREETINGS:
            raise rpc.RpcError(rpc.INVALID_REQUEST, f"The server has refused {_MOST_GREETINGS} handshakes.")
        self._greetings.append(greeting)
        if self._server:
            self._send(self._server, greeting)

    def tell(self, method: str, params: Json) -> None:
        """A notification of the client's. It waits for a server that is not up."""
        if method == _INITIALIZED:
            self.go_on()
        elif not (self._server and self._is_listening):
            self._waiting.append((method, params))
        elif not self._server.writer.is_full:
            self._server.notify(method, params)

    def go_on(self) -> None:
        """The client is done with the handshake."""
        self._initialized.set()

    def keep(self, method: str, params: Json) -> None:
        """A request that the server has granted, in case it is one that a restart would undo."""
        uri = str(params.get("uri"))
        if method == "logging/setLevel":
            self._standing[None] = method, params
        elif method == "resources/subscribe" and len(self._standing) < _MOST_STANDING:
            self._standing[uri] = method, params
        elif method == "resources/unsubscribe":
            self._standing.pop(uri, None)

    async def greet(self, server: rpc.Peer) -> tuple[str, Json]:
        self._server, self._is_listening = server, False
        if self.agreed:
            self.on_response(again := await _greet_again(server, self.agreed))
            assert again.result is not None
            result = again.result
        else:
            for greeting in self._greetings:
                self._send(server, greeting)
            await self._settled.wait()
            assert self.agreed and self.agreed.result is not None
            result = self.agreed.result
        revision = protocol.MODERN
        if self.agreed.method == "initialize":
            revision = str(result.get("protocolVersion"))
            await within(_INITIALIZED_SEC, self._initialized)
            server.notify(_INITIALIZED, {})
        for method, params in self._standing.values():
            server.request(method, params, lambda reply: None)
        while self._waiting:
            server.notify(*self._waiting.popleft())
        self._is_listening = True
        return revision, result

    def asked(self, question: Json, respond: Respond) -> Withdraw:
        def withdraw() -> None:
            self._client.forget(sent)
            self._client.notify("notifications/cancelled", {"requestId": sent.id})

        sent = self._client.request(
            question["method"], question["params"], lambda reply: respond(protocol.as_response(reply))
        )
        return withdraw

    def lost(self, status: int) -> None:
        self._server = None
        if self.agreed is None:
            self._give_up(status)

    def _send(self, server: rpc.Peer, greeting: Greeting) -> None:
        server.request(greeting.method, greeting.params, partial(self._answered, greeting))

    def _answered(self, greeting: Greeting, reply: rpc.Reply) -> None:
        """The last handshake that the server takes is the one that holds."""
        greeting.response = protocol.as_response(reply)
        last = next((it for it in reversed(self._greetings) if not it.response or _has_worked(it)), None)
        if self.agreed is None and last and last.response:
            self.agreed = last
            self._settled.set()
        self.on_response(greeting)
        if greeting.remembered is None:
            greeting.respond(greeting.response)


def was_misled(greeting: Greeting) -> bool:
    """Whether the client was told from memory that a handshake had worked, which the server then refused."""
    return _has_worked(replace(greeting, response=greeting.remembered)) and not _has_worked(greeting)


def _has_worked(greeting: Greeting) -> bool:
    """Some old servers answer a method that they do not know with an empty result."""
    key = "protocolVersion" if greeting.method == "initialize" else "supportedVersions"
    return key in (greeting.result or {})


async def _greet_again(server: rpc.Peer, first: Greeting) -> Greeting:
    replies: asyncio.Queue[rpc.Reply] = asyncio.Queue()
    server.request(first.method, first.params, replies.put_nowait)
    again = Greeting(first.method, first.params, first.respond, protocol.as_response(await replies.get()))
    if again.result is None or not _has_worked(again):
        raise StartFailure("handshake_failed", f"it answered {head(str(again.response), 500)}")
    return again
