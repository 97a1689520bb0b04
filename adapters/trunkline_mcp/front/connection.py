"""One MCP conversation: its handshake, its revision, and its open requests.

`McpConnection` is the server for stdio, HTTP and the engine's socket alike. `Client` is one that a hub of its
own serves, in either era. The engine's is in `engine_connection`.
"""

import re
import secrets
from abc import ABC, abstractmethod

from msgspec.structs import replace

from trunkline.events.failure import CLIENT_CANCELLED
from trunkline.events.record import Json
from trunkline.interfaces import audit
from trunkline.interfaces.apps import APPS_CAPABILITY, shows_apps
from trunkline.interfaces.connection import Requester, Respond
from trunkline.interfaces.front import Gateway
from trunkline.interfaces.hub import ClientProfile
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.front import revisions
from trunkline_mcp.front.methods import HubMethods
from trunkline_mcp.front.request import ClientRequest, RecentAnswers
from trunkline_mcp.front.request_state import RequestStateSigner
from trunkline_mcp.front.tasks.methods import TaskMethods
from trunkline_mcp.front.tasks.running import RunningTasks
from trunkline_mcp.protocol import ClientIdentity

_SUBJECTS = ("name", "uri", "taskId")
_TIMED_OUT = re.compile("timed? ?out", re.IGNORECASE)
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
_TASK_CAPABILITIES: dict[str | None, Json] = {
    revisions.CORE_TASKS: {"tasks": {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}},
    protocol.MODERN: {"extensions": {protocol.TASKS_EXTENSION: {}}},
}


class _ClientsRoots:
    def __init__(self, peer: rpc.Peer) -> None:
        self._peer = peer

    def list(self, respond: Respond) -> None:
        self._peer.request("roots/list", {}, lambda reply: respond(protocol.as_response(reply)))


class McpConnection(ABC):
    peer: rpc.Peer
    """The stream for what belongs to no request."""
    why_cancelled = CLIENT_CANCELLED

    def __init__(self) -> None:
        self.revision: str | None = None
        """What `initialize` agreed on, if it was sent."""
        self.open_requests: dict[rpc.Request, ClientRequest] = {}
        self._answers = RecentAnswers()

    def on_request(self, message: rpc.Request) -> None:
        record = self._new_record(message) if audit.listeners else None
        try:
            self._take(message, record)
        except Exception as error:  # The peer answers with it.
            if record:
                record.end("error", error=getattr(error, "code", rpc.INTERNAL_ERROR))
            raise

    def _take(self, message: rpc.Request, record: audit.RequestRecord | None) -> None:
        is_modern = self._is_modern(message)
        if not is_modern and message.method == "ping":
            message.reply({})
            if record:
                record.end("ok")
        elif not is_modern and message.method == "initialize":
            self._initialize(message, record)
        else:
            revision, requester = self._sender_of(message, is_modern)
            if record:
                record.facts["protocol"] = revision
                requester = replace(requester, record=record)
            request = ClientRequest(message, revision, requester, self.open_requests, self._answers)
            try:
                self._handle(request)
            except rpc.RpcError as error:
                request.fail(error)

    def _new_record(self, message: rpc.Request) -> audit.RequestRecord | None:
        """An engine's requests get none. Its calls are noted by the hub, which knows their session."""
        return None

    def on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/cancelled":
            wanted = params.get("requestId")
            has_timed_out = _TIMED_OUT.search(str(params.get("reason")))
            messages = [it for it in self.open_requests if it.id == wanted]
            if has_timed_out and not messages:
                self._answers.timed_out(wanted)
            for message in messages:
                self.cancel(
                    message, "the client's own timeout passed" if has_timed_out else self.why_cancelled
                )

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self.peer.send_error(None, error)

    def cancel(self, message: rpc.Request, reason: str) -> None:
        if request := self.open_requests.get(message):
            request.is_cancelled = True
            request.end(reason)

    def close(self, reason: str) -> None:
        """Each call in flight is answered with its verdict."""
        for request in list(self.open_requests.values()):
            request.end(reason)

    def _initialize(self, message: rpc.Request, record: audit.RequestRecord | None) -> None:
        if self.revision:
            raise rpc.RpcError(rpc.INVALID_REQUEST, "initialize was sent already")
        wanted = message.params.get("protocolVersion")
        self.revision = wanted if wanted in protocol.LEGACY else protocol.LEGACY[0]
        self.peer.takes_batches = self.revision == "2025-03-26"
        description = self._begin(message.params)
        message.reply({"protocolVersion": self.revision, "serverInfo": protocol.IDENTITY, **description})
        if record:
            record.facts["protocol"] = self.revision
            record.end("ok")

    @abstractmethod
    def _begin(self, params: Json) -> Json:
        """Takes the parameters of `initialize`. Returns our capabilities, and any instructions."""

    @abstractmethod
    def _is_modern(self, message: rpc.Request) -> bool: ...

    @abstractmethod
    def _sender_of(self, message: rpc.Request, is_modern: bool) -> tuple[str, Requester]:
        """The revision in which to answer, and who asks."""

    @abstractmethod
    def _handle(self, request: ClientRequest) -> None: ...


class Client(McpConnection):
    def __init__(
        self, gateway: Gateway, *, is_alone: bool, name: str | None = None, tasks: RunningTasks | None = None
    ) -> None:
        """A client that `is_alone` is this gateway's only one, so servers can be told just what it can do."""
        super().__init__()
        self.name = name
        self.session_id: str | None = None
        """On HTTP, its `Mcp-Session-Id`."""
        self._gateway = gateway
        self._is_alone = is_alone
        self._tasks = tasks or RunningTasks()
        self._identity = ClientIdentity()
        self._capabilities: Json = {}
        self._program: str | None = None
        self._hubs: dict[bool, HubMethods] = {}
        """By whether they are for a host of MCP Apps, which each modern request says anew."""
        self._methods: HubMethods | None = None
        """That of its session, or else the first."""
        self._has_only_discovered = True

    def methods_for(self, capabilities: object) -> HubMethods:
        """A hub is opened at its first use."""
        return self._hubs.get(shows_apps(capabilities)) or self._open(self._to_declare(capabilities), None)

    @property
    def is_awaited(self) -> bool:
        """Whether a request is open that will end by itself."""
        return any(it.method != "subscriptions/listen" for it in self.open_requests)

    @property
    def has_work(self) -> bool:
        return self.is_awaited or any(it.has_parked_calls for it in self._hubs.values())

    def on_notification(self, method: str, params: Json) -> None:
        if method == "notifications/roots/list_changed" and self._methods:
            self._methods.hub.roots_changed()
        else:
            super().on_notification(method, params)

    def close(self, reason: str) -> None:
        self._identity.has_left = True
        super().close(reason)
        self._tasks.is_closing |= self._is_alone
        self._close_hubs(reason)

    def _new_record(self, message: rpc.Request) -> audit.RequestRecord:
        if self._is_alone and self.session_id is None:
            self.session_id = secrets.token_hex(16)
        params = message.params
        program = protocol.program_in(
            params.get("clientInfo") or protocol.meta_of(params).get(protocol.CLIENT_KEY)
        )
        return audit.RequestRecord(
            message.method,
            id=message.id,
            client=self.name,
            program=program or (self._program if self.revision else None),
            mcpSession=self.session_id,
            protocol=self.revision,
            **{key: params[key] for key in _SUBJECTS if isinstance(params.get(key), str)},
        )

    def _close_hubs(self, reason: str) -> None:
        while self._hubs:
            self._hubs.popitem()[1].close(reason)
        self._methods = None

    def _begin(self, params: Json) -> Json:
        capabilities = params.get("capabilities")
        self._identity.program = (self.name, str(params.get("clientInfo")))
        self._program = protocol.program_in(params.get("clientInfo"))
        self._capabilities = _relayable(capabilities if isinstance(capabilities, dict) else {})
        if shows_apps(capabilities) not in self._hubs:
            self._close_hubs("the client began again with initialize")
            own = {name: it for name, it in self._capabilities.items() if name != "roots"}
            roots = _ClientsRoots(self.peer) if "roots" in self._capabilities else None
            self._open(own if self._is_alone else _in_common(capabilities), roots)
        self._methods, self._has_only_discovered = self.methods_for(capabilities), False
        self._methods.open_standing_feed(self.peer)
        return _description(self._methods, self.revision)

    def _is_modern(self, message: rpc.Request) -> bool:
        return revisions.is_modern(message.method, message.params)

    def _sender_of(self, message: rpc.Request, is_modern: bool) -> tuple[str, Requester]:
        if self.revision and not is_modern:
            standing = self._methods and self._methods.standing
            assert standing
            return self.revision, Requester(self._identity, self._capabilities, standing.log_level)
        revisions.check_modern(message.params)
        meta, identity = message.params["_meta"], self._identity
        if self._methods is None:
            self._program = protocol.program_in(meta.get(protocol.CLIENT_KEY))
        if not (self._is_alone or self.name):  # Nothing tells whether two such requests come from one client.
            identity = ClientIdentity((None, str(meta.get(protocol.CLIENT_KEY))), has_left=True)
        capabilities, log_level = (
            _relayable(meta[protocol.CAPABILITIES_KEY]),
            meta.get(protocol.LOG_LEVEL_KEY),
        )
        return protocol.MODERN, Requester(identity, capabilities, log_level, takes_rounds=True)

    def _handle(self, request: ClientRequest) -> None:
        capabilities = request.requester.capabilities
        if self._is_alone and self._has_only_discovered and shows_apps(capabilities) not in self._hubs:
            self._close_hubs("its probe declared other capabilities")  # Or every server would run twice.
        methods = self.methods_for(capabilities)
        if request.method == "server/discover":
            request.reply(
                {"supportedVersions": revisions.SUPPORTED, **_description(methods, protocol.MODERN)}
            )
        else:
            self._has_only_discovered = False
            methods.handle(request)

    def _to_declare(self, capabilities: object) -> Json:
        """A modern client may declare more in a later request, but the known hosts never do.

        Some servers list more tools for a client that can sample, and those could only fail.
        """
        declared = _in_common(capabilities)
        can_sample = isinstance(capabilities, dict) and "sampling" in capabilities
        if self._is_alone and not can_sample and self._program and self._gateway.knows_host(self._program):
            return {name: it for name, it in declared.items() if name != "sampling"}
        return declared

    def _open(self, capabilities: Json, roots: _ClientsRoots | None) -> HubMethods:
        gateway, is_on_http, has_apps = self._gateway, not self._is_alone, shows_apps(capabilities)
        profile = ClientProfile(
            gateway.working_folder,
            roots,
            capabilities,
            self.name,
            is_on_http,
            self._program,
            shows_apps=has_apps,
        )
        is_one_of_many = is_on_http and bool(self.revision or self.name or has_apps)
        # What is known of a client only by its token has to work on every replica.
        owner = f"client:{self.name or ''}" if self.name or (is_on_http and not self.revision) else None
        # The hub that an HTTP gateway opens as it starts is the only one that is not quiet.
        hub = gateway.open_client_hub(
            profile, owner=owner, is_quiet=is_one_of_many, is_trial=is_on_http and not is_one_of_many
        )
        if gateway.engine_flag:
            from trunkline_mcp.agent.server import offer_agent

            offer_agent(hub, gateway, replace(profile, shows_apps=False))  # Its engine is a model.
        tasks = TaskMethods(self._tasks, hub.task_records, self.name)
        methods = HubMethods(hub, RequestStateSigner(gateway.coordination, self.name), tasks)
        self._hubs[has_apps], self._methods = methods, self._methods or methods
        return methods


def _description(methods: HubMethods, revision: str | None) -> Json:
    text = methods.hub.instructions()
    capabilities = _CAPABILITIES | _TASK_CAPABILITIES.get(revision, {})
    return {"capabilities": capabilities, **({"instructions": text} if text else {})}


def _in_common(capabilities: object) -> Json:
    """What servers are told where they may serve other clients too."""
    return _ANY_QUESTION | APPS_CAPABILITY if shows_apps(capabilities) else _ANY_QUESTION


def _relayable(capabilities: Json) -> Json:
    """A server's tasks are the gateway's to drive, whatever the client can do."""
    kept = {name: value for name, value in capabilities.items() if name != "tasks"}
    if isinstance(extensions := kept.get("extensions"), dict):
        kept["extensions"] = {
            name: value for name, value in extensions.items() if name != protocol.TASKS_EXTENSION
        }
    return kept
