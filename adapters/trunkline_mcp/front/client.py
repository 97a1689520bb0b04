"""One MCP conversation: the handshake of either era, cancellation, and the hub that serves it."""

import secrets
from pathlib import Path

from trunkline.app import Gateway
from trunkline.events.record import Json
from trunkline.hub.connection import Asker, Respond
from trunkline.hub.pool import Offer
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.front import eras, feeds, instructions
from trunkline_mcp.front.asked import Asked
from trunkline_mcp.front.seals import Seals
from trunkline_mcp.front.service import Service

# The servers are not up yet, so everything is advertised. A list that none of them has is empty.
_CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"listChanged": True, "subscribe": True},
    "completions": {},
    "logging": {},
    "experimental": {protocol.CAPABILITY: {}},
}
_ANY_QUESTION: Json = {"sampling": {}, "elicitation": {"form": {}, "url": {}}}
_TASKS = "io.modelcontextprotocol/tasks"


class _ClientsRoots:
    def __init__(self, peer: rpc.Peer) -> None:
        self._peer = peer

    def list(self, respond: Respond) -> None:
        self._peer.request("roots/list", {}, lambda reply: respond(protocol.as_response(reply)))


class Client:
    peer: rpc.Peer
    """The stream for what belongs to no request."""

    def __init__(self, gateway: Gateway, *, is_alone: bool, name: str | None = None) -> None:
        """A client that `is_alone` is this gateway's only one, so servers can be told just what it can do."""
        self.revision: str | None = None
        """What `initialize` agreed on, if it was sent."""
        self.open_requests: dict[rpc.Request, Asked] = {}
        self.name = name
        self._gateway = gateway
        self._is_alone = is_alone
        self._capabilities: Json = {}
        self._service: Service | None = None

    @property
    def service(self) -> Service:
        return self._service or self._open(_ANY_QUESTION, None)

    @property
    def is_awaited(self) -> bool:
        """Whether a request is open that will end by itself."""
        return any(it.method != "subscriptions/listen" for it in self.open_requests)

    @property
    def has_work(self) -> bool:
        return self.is_awaited or (self._service is not None and self._service.has_parked_calls)

    def on_request(self, request: rpc.Request) -> None:
        is_modern = eras.is_modern(request.method, request.params)
        if not is_modern and request.method == "ping":
            request.reply({})
        elif not is_modern and request.method == "initialize":
            self._initialize(request)
        else:
            asked = self._as_modern(request) if is_modern or not self.revision else self._as_legacy(request)
            try:
                if request.method == "server/discover":
                    asked.reply({"supportedVersions": eras.SUPPORTED, **self._description()})
                else:
                    self.service.handle(asked)
            except rpc.RpcError as error:
                asked.fail(error)

    def on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/cancelled":
            wanted = params.get("requestId")
            for request in [it for it in self.open_requests if it.id == wanted]:
                self.cancel(request)
        elif method == "notifications/roots/list_changed" and self._service:
            self._service.roots_changed()

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self.peer.send_error(None, error)

    def cancel(self, request: rpc.Request) -> None:
        if asked := self.open_requests.get(request):
            asked.is_cancelled = True
            asked.end("the client cancelled it")

    def close(self, reason: str) -> None:
        """Each call in flight is answered with its verdict."""
        for asked in list(self.open_requests.values()):
            asked.end(reason)
        if self._service:
            self._service.close(reason)
            self._service = None

    def _initialize(self, request: rpc.Request) -> None:
        if self.revision:
            raise rpc.RpcError(rpc.INVALID_REQUEST, "initialize was sent already")
        wanted, capabilities = request.params.get("protocolVersion"), request.params.get("capabilities")
        self.revision = wanted if wanted in protocol.LEGACY else protocol.LEGACY[0]
        self.peer.takes_batches = self.revision == "2025-03-26"
        self._capabilities = _relayable(capabilities if isinstance(capabilities, dict) else {})
        if self._service is None:
            own = {name: it for name, it in self._capabilities.items() if name != "roots"}
            roots = _ClientsRoots(self.peer) if "roots" in self._capabilities else None
            self._open(own if self._is_alone else _ANY_QUESTION, roots)
        self.service.attach(feeds.Feed(self.peer, protocol.CHANGING_LISTS))
        request.reply(
            {"protocolVersion": self.revision, "serverInfo": protocol.IDENTITY, **self._description()}
        )

    def _open(self, capabilities: Json, roots: _ClientsRoots | None) -> Service:
        offer = Offer(Path.cwd(), roots, capabilities, self.name)
        is_one_of_many = bool(self.revision or self.name) and not self._is_alone
        hub = self._gateway.open_hub(f"hub:{secrets.token_hex(8)}", offer, is_quiet=is_one_of_many)
        if self._gateway.options.names_engine:
            from trunkline_mcp.agent.server import offer_agent

            offer_agent(hub, self._gateway, offer)
        # What is known of a client only by its token has to work on every replica.
        owner = f"client:{self.name or ''}" if self.name or not (self._is_alone or self.revision) else None
        seals = Seals(self._gateway.store.coordination, self.name)
        self._service = Service(self._gateway.toolbox(hub, owner), seals)
        return self._service

    def _description(self) -> Json:
        text = instructions.gather(self.service.hub.visible_members())
        return {"capabilities": _CAPABILITIES, **({"instructions": text} if text else {})}

    def _as_legacy(self, request: rpc.Request) -> Asked:
        standing = self.service.standing
        assert self.revision and standing
        asker = Asker(self, self._capabilities, standing.log_level)
        return Asked(request, self.revision, asker, self.open_requests)

    def _as_modern(self, request: rpc.Request) -> Asked:
        eras.check_modern(request.params)
        meta = request.params["_meta"]
        # Over HTTP, nothing tells whether two modern requests come from one client.
        identity = self if self._is_alone else object()
        capabilities = _relayable(meta[protocol.CAPABILITIES_KEY])
        asker = Asker(identity, capabilities, meta.get(protocol.LOG_LEVEL_KEY), takes_rounds=True)
        return Asked(request, protocol.MODERN, asker, self.open_requests)


def _relayable(capabilities: Json) -> Json:
    """Tasks are not relayed, so no server may be told that the client takes them."""
    kept = {name: value for name, value in capabilities.items() if name != "tasks"}
    if isinstance(extensions := kept.get("extensions"), dict):
        kept["extensions"] = {name: value for name, value in extensions.items() if name != _TASKS}
    return kept
