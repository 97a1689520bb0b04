"""The conversation with the client of a wrap. Its handshake is the server's own."""

import logging
from collections.abc import Callable
from functools import partial

from trunkline.events.record import Json
from trunkline.interfaces import audit
from trunkline.interfaces.apps import shows_apps
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.front import Gateway
from trunkline.interfaces.hub import ClientProfile, WrappedHub
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.front import revisions
from trunkline_mcp.front.connection import Client
from trunkline_mcp.front.request import ClientRequest
from trunkline_mcp.front.request_state import RequestStateSigner
from trunkline_mcp.front.tasks.methods import TaskMethods
from trunkline_mcp.front.wrap.host import ConnectedHost, Greeting, was_misled
from trunkline_mcp.front.wrap.methods import WrapMethods

log = logging.getLogger(__name__)

_DISCOVER = "server/discover"
_OF_A_CLIENT = (protocol.VERSION_KEY, protocol.CAPABILITIES_KEY, protocol.CLIENT_KEY)


class WrapClient(Client):
    _methods: WrapMethods | None

    def __init__(self, gateway: Gateway, end: Callable[[], None]) -> None:
        """`end` is called if the server cannot start."""
        super().__init__(gateway, is_alone=True)
        self._has_given_up = False
        self._end = end
        self._unanswered: set[rpc.Request] = set()

    @property
    def is_awaited(self) -> bool:
        return not self._has_given_up and (bool(self._unanswered) or super().is_awaited)

    def _take(self, message: rpc.Request, record: audit.RequestRecord | None) -> None:
        is_settled = self._methods is not None and self._methods.host.agreed is not None
        if message.method == _DISCOVER and not is_settled:
            self._pass_greeting(message, record)
        else:
            super()._take(message, record)

    def on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/cancelled":
            super().on_notification(method, params)
        elif self._methods and method != "tools/call":  # A lax server would run it, unseen by the rules.
            self._methods.host.tell(method, params)

    def _initialize(self, message: rpc.Request, record: audit.RequestRecord | None) -> None:
        if self.revision:
            raise rpc.RpcError(rpc.INVALID_REQUEST, "initialize was sent already")
        if self._methods and self._methods.host.agreed:  # The server has taken it for a modern client.
            self._close_hubs("the client began again with initialize")
        self._capabilities = _table(message.params.get("capabilities"))
        self._pass_greeting(message, record)
        self.revision = str(message.params.get("protocolVersion"))  # For requests that do not wait.

    def _pass_greeting(self, message: rpc.Request, record: audit.RequestRecord | None) -> None:
        self._greet(message.method, message.params, partial(self._greeted, message, record))
        self._unanswered.add(message)

    def _greet(self, method: str, params: Json, respond: Callable[[Json], None]) -> None:
        if self._methods is None:
            meta = protocol.meta_of(params)
            capabilities = params.get("capabilities", meta.get(protocol.CAPABILITIES_KEY))
            self._open_for(params.get("clientInfo", meta.get(protocol.CLIENT_KEY)), _table(capabilities))
        assert self._methods
        self._methods.greet(Greeting(method, params, respond))

    def _greeted(self, message: rpc.Request, record: audit.RequestRecord | None, response: Json) -> None:
        self._unanswered.discard(message)
        if record:
            record.end("ok" if "result" in response else "error")
        result = _table(response.get("result"))
        if message.method == "initialize":
            self.revision = str(result.get("protocolVersion")) if "result" in response else None
            self.peer.takes_batches = self.revision == "2025-03-26"
            if self.revision and self._methods:
                self._methods.open_standing_feed(self.peer)
        if result and self._methods and self._methods.host.program == protocol.IDENTITY["name"]:
            response = {"result": _as_gateway(result)}
        message.peer.send({"jsonrpc": "2.0", "id": message.id, **response})

    def _sender_of(self, message: rpc.Request, is_modern: bool) -> tuple[str, Requester]:
        if self.revision and not is_modern:
            return self.revision, Requester(self._identity, self._capabilities)
        self._check_modern(message.params)
        meta = message.params["_meta"]
        capabilities, log_level = meta[protocol.CAPABILITIES_KEY], meta.get(protocol.LOG_LEVEL_KEY)
        return protocol.MODERN, Requester(self._identity, capabilities, log_level, takes_rounds=True)

    def _check_modern(self, params: Json) -> None:
        """The client must not be sent to a revision that only the wrap has."""
        try:
            revisions.check_modern(params)
        except rpc.RpcError as error:
            agreed = self._methods and self._methods.host.agreed
            theirs = _table(agreed and agreed.result).get("supportedVersions")
            if error.code == protocol.UNSUPPORTED_VERSION and isinstance(theirs, list):
                error.data |= {"supported": [it for it in theirs if it in revisions.SUPPORTED]}
            raise

    def _handle(self, request: ClientRequest) -> None:
        request.is_verbatim = True
        if self._methods is None:  # A modern client needs no handshake, but the hub does.
            meta = {key: it for key, it in request.params["_meta"].items() if key in _OF_A_CLIENT}
            self._greet(_DISCOVER, {"_meta": meta}, self._discovered)
        assert self._methods
        if not request.is_modern:
            self._methods.host.go_on()
        if shows_apps(request.requester.capabilities):
            self._methods.hub.show_apps()
        self._methods.handle(request)

    def _discovered(self, response: Json) -> None:
        """The requests that waited get the server's refusal, so that the client can try `initialize`."""
        if "error" in response:
            for request in [it for it in self.open_requests.values() if it.is_modern]:
                stop = request.stop
                request.fail(protocol.as_error(response["error"]))
                stop("the server does not speak this revision")

    def _open_for(self, info: object, capabilities: Json) -> None:
        gateway = self._gateway
        host = ConnectedHost(info, self.peer, self._notified, self._give_up)
        profile = ClientProfile(gateway.working_folder, None, capabilities, program=host.program, host=host)
        hub = gateway.open_wrapped_hub(profile)
        host.on_response = partial(self._note_response, hub)
        tasks = TaskMethods(self._tasks, hub.task_records, None)
        self._methods = WrapMethods(hub, RequestStateSigner(gateway.coordination, None), tasks, host)
        self._hubs[shows_apps(capabilities)] = self._methods

    def _note_response(self, hub: WrappedHub, greeting: Greeting) -> None:
        hub.answers[greeting.key] = greeting.response
        if was_misled(greeting):
            log.error("the server now refuses the handshake that was remembered of it. Start it again.")
            hub.forget()
            self._give_up(1)

    def _notified(self, method: str, params: Json) -> None:
        if self._methods:
            self._methods.pass_on(self.peer, method, params)

    def _give_up(self, status: int) -> None:
        if self._methods and self._methods.host.agreed is None:
            self._gateway.exit_status, self._has_given_up = status, True
            self._end()


def _as_gateway(result: Json) -> Json:
    """Otherwise a Trunkline in front would take our verdicts for forgeries, and record the calls as run."""
    capabilities = _table(result.get("capabilities"))
    experimental: Json = _table(capabilities.get("experimental")) | {protocol.CAPABILITY: {}}
    return result | {"capabilities": capabilities | {"experimental": experimental}}


def _table(value: object) -> Json:
    return value if isinstance(value, dict) else {}
