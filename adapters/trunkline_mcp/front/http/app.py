"""The Streamable HTTP endpoint, as a bare ASGI application."""

import asyncio
from collections.abc import Mapping
from functools import partial
from importlib import import_module
from typing import Any

from trunkline.events.record import Json
from trunkline.interfaces import audit
from trunkline.interfaces.errors import ConfigError, StoreError
from trunkline.interfaces.front import AnswerControl, Gateway
from trunkline.interfaces.hub import ClientHub
from trunkline.redaction import REDACTOR
from trunkline.wire import codec, rpc, trace
from trunkline.wire.tasks import failing_tasks
from trunkline_mcp import headers, protocol
from trunkline_mcp.front import revisions
from trunkline_mcp.front.connection import Client
from trunkline_mcp.front.http.access import METADATA_PATH, Access, Caller
from trunkline_mcp.front.http.auth import Guard, Refusal, TokenRefused
from trunkline_mcp.front.http.connection import ClientConnection, Reply, headers_of
from trunkline_mcp.front.http.responses import Receive, RequestOutbox, Send, send_whole
from trunkline_mcp.front.http.sessions import HttpSessions, new_session
from trunkline_mcp.front.tasks.running import RunningTasks

PATH = "/mcp"

_SESSION = "mcp-session-id"
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_Headers = Mapping[str, str]


class HttpApp:
    def __init__(self, gateway: Gateway, guard: Guard, answer_control: AnswerControl) -> None:
        self._tasks = RunningTasks()
        self.sessions = HttpSessions(gateway, self._tasks)
        self._gateway = gateway
        self._limits = gateway.limits
        self._guard = guard
        self._answer_control = answer_control
        self._stateless: dict[str | None, Client] = {}
        self._is_draining = self._is_closed = False
        self._open_logins = 0
        self._hub = self._modern_client(None).methods_for({}).hub  # It starts the servers, and keeps them up.
        gateway.is_store_ready()  # Asking opens the store.
        self._access = Access(gateway, guard, self)
        gateway.on_config_read(self._access.follow_config)

    async def drain(self) -> None:
        """Refuse new calls, and wait for the requests, tasks and logins under way."""
        self._is_draining = True
        self._gateway.drain()
        while (
            self._open_logins
            or self._tasks.by_id
            or any(it.has_work for it in (*self._stateless.values(), *self.sessions.clients()))
        ):
            await asyncio.sleep(0.02)

    def close(self) -> None:
        self._is_closed = self._tasks.is_closing = True
        self._access.close()
        self.sessions.close_all("the gateway is closing")
        for client in self._stateless.values():
            client.close("the gateway is closing")

    def is_busy(self, name: str) -> bool:
        if (client := self._stateless.get(name)) and (client.open_requests or client.has_work):
            return True
        return self.sessions.has_busy(name) or any(it.client == name for it in self._tasks.by_id.values())

    def end_client(self, name: str | None, reason: str) -> None:
        self._tasks.cancel_those_of(name, reason)
        self.sessions.close_those_of(name, reason)
        if client := self._stateless.pop(name, None):
            if name is None and not self._is_closed:  # First, so that the servers stay up.
                self._hub = self._modern_client(None).methods_for({}).hub
            client.close(reason)

    def _modern_client(self, name: str | None) -> Client:
        """All the modern requests of one client share a hub."""
        if name not in self._stateless:
            self._stateless[name] = new_session(self._gateway, name, self._tasks).client
        return self._stateless[name]

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        headers = headers_of(scope)
        message = caller = None
        try:
            if (path := scope["path"].rstrip("/")) != PATH:
                await self._serve_other(path, scope, headers, receive, send)
                return
            connection: ClientConnection = scope["state"]["connection"]
            reply, user = connection.new_reply(), connection.user
            if connection.flow.write_paused:  # A client that does not read its answers gets no more.
                await connection.flow.drain()
            tokens = self._gateway.client_tokens
            caller = await self._access.identify(headers, user)
            if scope["method"] == "POST":
                message = self._decode(await self._read_body(headers, receive))
                if self._gateway.client_tokens is not tokens:  # The config was edited during the upload.
                    caller = await self._access.identify(headers, user)
                self._access.confirm(caller)
                await self._post(message, caller, headers, reply, send)
            elif scope["method"] == "GET" and _SESSION in headers:
                standing = self.sessions.find(headers[_SESSION], caller.name).standing
                with self._access.lapse_of(caller) as lapse:
                    if lapse:
                        lapse.add_done_callback(lambda _: reply.give_up())
                    await standing.stream(reply, {})
            elif scope["method"] == "DELETE" and _SESSION in headers:
                self.sessions.close(
                    self.sessions.find(headers[_SESSION], caller.name), "the client ended its session"
                )
                await send_whole(send, 200, b"", {})
            else:
                raise Refusal(405, "Send MCP messages with POST.", {"allow": "POST"})
        except Refusal as refusal:
            if isinstance(refusal, TokenRefused):
                self._access.refuse(refusal, (scope.get("client") or [None])[0])
            elif caller and scope["method"] == "POST":
                _note_rejection(caller, message, refusal.status)
            error = rpc.RpcError(rpc.INVALID_REQUEST, str(refusal))
            await send_whole(send, refusal.status, _error_body(message, error), refusal.headers)
        except rpc.RpcError as error:
            if caller:
                _note_rejection(caller, message, 400)
            await send_whole(send, 400, _error_body(message, error), {})

    async def _serve_login(
        self, scope: Mapping[str, Any], headers: _Headers, receive: Receive, send: Send
    ) -> None:
        identify = partial(self._access.identify, headers, scope["state"]["connection"].user)
        await identify()
        if scope["method"] != "POST":
            raise Refusal(405, "This is for `trunkline login --gateway`.", {"allow": "POST"})
        body = await self._read_body(headers, receive)  # It holds tokens, so it is not traced.
        self._open_logins += 1
        try:
            # The SDK is slow to import, and other clients' calls go on meanwhile.
            logins = await asyncio.to_thread(import_module, "trunkline_mcp.oauth.team.gateway")
            name = (await identify()).name  # The config may have been edited since.
            answer = await logins.answer(body, self._gateway, name)
        except (ConfigError, StoreError) as error:
            raise Refusal(503 if isinstance(error, StoreError) else 400, REDACTOR.text(str(error))) from None
        finally:
            self._open_logins -= 1
        await send_whole(send, 200, codec.encode(answer), {"cache-control": "no-store"})

    async def _serve_other(
        self, path: str, scope: Mapping[str, Any], headers: _Headers, receive: Receive, send: Send
    ) -> None:
        if path == f"{PATH}/login":
            await self._serve_login(scope, headers, receive, send)
        elif path == "/control":
            self._guard.check_operator(headers)
            if scope["method"] != "POST":
                raise Refusal(405, "Send JSON-RPC with POST.", {"allow": "POST"})
            body = await self._answer_control(await self._read_body(headers, receive))
            await send_whole(send, 200 if body else 202, body, {})
        elif path == "/metrics":
            self._guard.check_operator(headers)
            try:
                text = await self._gateway.metrics()
            except ConfigError as error:
                raise Refusal(501, str(error)) from None
            await send_whole(send, 200, text, {"content-type": _METRICS_TYPE})
        elif path == "/healthz":
            await send_whole(send, 200, codec.encode({"status": "ok"}), {})
        elif path == "/readyz":
            state = self._readiness()
            report = codec.encode({"status": state, **self._failures_for(headers)})
            await send_whole(send, 200 if state in ("ok", "degraded") else 503, report, {})
        elif path == "/affinity":
            await send_whole(send, 200, b"", self._access.affinity(headers))
        elif path.startswith(METADATA_PATH):
            metadata = self._access.metadata(path.removeprefix(METADATA_PATH), PATH)
            await send_whole(send, 200, codec.encode(metadata), {})
        else:
            raise Refusal(404, f"The MCP endpoint is {PATH}.")

    def _readiness(self) -> str:
        if self._is_draining:
            return "closing"
        if not self._hub.has_baseline:
            return "starting"
        if not self._gateway.is_store_ready():
            return "store_unavailable"
        # It stays in rotation. Calls still work, and replicas that share the cause would all leave at once.
        return "degraded" if failing_tasks() or self._access.is_issuer_away else "ok"

    def _failures_for(self, headers: _Headers) -> Json:
        """A load balancer has no token, so anyone but the operator gets no more than a word."""
        try:
            self._guard.check_operator(headers)
        except Refusal:
            return {}
        failing = {REDACTOR.text(name): REDACTOR.text(error) for name, error in failing_tasks().items()}
        return {"failingTasks": failing} if failing else {}

    def _decode(self, body: bytes) -> Any:
        if trace.recorder:
            trace.recorder("client", "in", body.replace(b"\n", b" "))
        try:
            return codec.decode(body, self._limits.max_nesting)
        except codec.Malformed as error:
            raise rpc.RpcError(rpc.PARSE_ERROR, f"Refused: {error}") from None

    async def _read_body(self, headers: _Headers, receive: Receive) -> bytes:
        # A web page cannot send this type to another origin without asking first.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "Send the header Content-Type: application/json.")
        limit, pieces, size = self._limits.max_message_bytes, [], 0
        is_declared_small = int(headers.get("content-length", 0)) <= limit
        while is_declared_small:
            part = await receive()
            if part["type"] == "http.disconnect":
                raise Refusal(400, "The request was cut off.")
            pieces.append(part["body"])
            size += len(part["body"])
            if size > limit:
                break
            if not part["more_body"]:
                return b"".join(pieces)
        raise Refusal(413, f"The message is past the limit of {limit} bytes (limits.max_message_bytes).")

    async def _post(self, message: Any, caller: Caller, headers: _Headers, reply: Reply, send: Send) -> None:
        if self._is_closed:
            raise Refusal(503, "The gateway is closing.")
        items = message if isinstance(message, list) else [message]
        kinds = list(map(_kind_of, items))
        if not items or None in kinds:
            raise rpc.RpcError(rpc.INVALID_REQUEST, "The body is not a JSON-RPC message.")
        method, params = items[0].get("method", ""), items[0].get("params")
        params = params if isinstance(params, dict) else {}
        version = headers.get("mcp-protocol-version", protocol.LEGACY[0])
        if isinstance(message, dict) and (version == protocol.MODERN or revisions.is_modern(method, params)):
            if "request" in kinds:
                await self._post_modern(caller, message, params, headers, reply)
            else:  # Clients share this hub, so a cancel by id could hit another's request.
                await send_whole(send, 202, b"", {})
            return
        if version not in protocol.LEGACY and method != "initialize":
            raise revisions.unsupported(version)
        name = caller.name
        is_opening = method == "initialize" and isinstance(message, dict) and "request" in kinds
        session = self.sessions.open(name) if is_opening else self.sessions.find(headers.get(_SESSION), name)
        if isinstance(message, list) and not session.client.peer.takes_batches:
            raise rpc.RpcError(rpc.INVALID_REQUEST, "Only revision 2025-03-26 has batches. Send one message.")
        if "request" not in kinds:
            session.client.peer.route(message, b"")
            await send_whole(send, 202, b"", {})
            return
        outbox = RequestOutbox(reply, {_SESSION: session.id} if is_opening else {}, is_modern=False)
        session.client.peer.through(outbox).route(message, b"")
        await outbox.carry()  # In this era, a dropped stream does not cancel its request.

    async def _post_modern(
        self, caller: Caller, message: Json, params: Json, headers: _Headers, reply: Reply
    ) -> None:
        client = self._modern_client(caller.name)
        meta = protocol.meta_of(params)
        if isinstance(version := meta.get(protocol.VERSION_KEY), str):
            _require(headers, "MCP-Protocol-Version", version)
        revisions.check_modern(params)
        hub = client.methods_for(meta[protocol.CAPABILITIES_KEY]).hub
        _check_mirrors(headers, message["method"], params, hub)
        outbox = RequestOutbox(reply, {}, is_modern=True)
        request = rpc.Request(client.peer.through(outbox), message["id"], message["method"], params)
        client.on_request(request)
        try:
            if request.method != "subscriptions/listen":  # Ending a call early would leave it in doubt.
                await outbox.carry()
                return
            with self._access.lapse_of(caller) as lapse:
                if lapse:
                    lapse.add_done_callback(lambda _: client.cancel(request, "its token has lapsed"))
                await outbox.carry()
        finally:
            client.cancel(request, "the client closed its connection")


def _note_rejection(caller: Caller, message: object, status: int) -> None:
    """Of a request that never reached its method."""
    method = message.get("method") if isinstance(message, dict) else None
    record = audit.RequestRecord(method if isinstance(method, str) else None, client=caller.name)
    record.end("rejected", httpStatus=status)


def _check_mirrors(given: Mapping[str, str], method: str, params: Json, hub: ClientHub) -> None:
    """A modern request repeats parts of its body in headers, for proxies to route by."""
    _require(given, "Mcp-Method", method)
    if (name := headers.name_of(method, params)) is not None:
        _require(given, "Mcp-Name", name)
    schema = hub.input_schema(name or "") if method == "tools/call" else None
    if not schema or not isinstance(arguments := params.get("arguments"), dict):
        return
    if b"x-mcp-header" not in codec.encode(schema):  # That takes far less time than a walk through it.
        return
    if (mirrored := headers.param_headers(schema, arguments)) and not headers.header_flaw(schema):
        for header, value in mirrored.items():
            _require(given, header, headers.decode_value(value))


def _require(given: Mapping[str, str], header: str, expected: str) -> None:
    try:
        matches = headers.decode_value(given[header.lower()].strip()) == expected
    except (KeyError, ValueError):
        matches = False
    if not matches:
        raise rpc.RpcError(
            protocol.HEADER_MISMATCH, f"The {header} header is missing, or differs from the body"
        )


def _kind_of(message: Any) -> rpc.Kind | None:
    """None if it is not well formed."""
    kind = rpc.classify(message)
    if kind == "answer":  # On HTTP, one that could be nobody's is refused.
        return kind if "method" not in message and type(message.get("id", 0)) in (int, float, str) else None
    return kind if kind in ("request", "notification") else None


def _error_body(message: Any, error: rpc.RpcError) -> bytes:
    known = {"id": message["id"]} if _kind_of(message) == "request" else {}
    return codec.encode({"jsonrpc": "2.0", **known, "error": error.to_wire()})
