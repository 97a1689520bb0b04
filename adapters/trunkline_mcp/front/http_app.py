"""The Streamable HTTP endpoint, as a bare ASGI application."""

import asyncio
from collections.abc import Mapping
from typing import Any

from trunkline.app import Gateway
from trunkline.events.record import Json
from trunkline.wire import codec, rpc, trace
from trunkline.wire.batch import is_request
from trunkline_mcp import protocol
from trunkline_mcp.front import eras
from trunkline_mcp.front.client import Client
from trunkline_mcp.front.guard import Guard, Refusal
from trunkline_mcp.front.http_sessions import HttpSessions, new_session
from trunkline_mcp.front.mirrors import check_mirrors
from trunkline_mcp.front.responses import Outbox, Receive, Send, send_whole

PATH = "/mcp"

_SESSION = "mcp-session-id"
_Headers = Mapping[str, str]


class HttpApp:
    def __init__(self, gateway: Gateway, guard: Guard) -> None:
        self.sessions = HttpSessions(gateway)
        self._gateway = gateway
        self._limits = gateway.limits
        self._guard = guard
        self._stateless: dict[str | None, Client] = {}
        self._is_draining = self._is_closed = False
        self._hub = self._modern_client(None).service.hub  # It starts the servers now, and keeps them up.
        gateway.store.ledger.is_ready()

    async def drain(self) -> None:
        """Refuse new calls, and wait for the requests under way."""
        self._is_draining = True
        self._gateway.drain()
        while any(it.has_work for it in (*self._stateless.values(), *self.sessions.clients())):
            await asyncio.sleep(0.02)

    def close(self) -> None:
        self._is_closed = True
        self.sessions.close_all("the gateway is closing")
        for client in self._stateless.values():
            client.close("the gateway is closing")

    def _modern_client(self, name: str | None) -> Client:
        """All the modern requests with one token share a hub."""
        if name not in self._stateless:
            self._stateless[name] = new_session(self._gateway, name).client
        return self._stateless[name]

    async def __call__(self, scope: Mapping[str, Any], receive: Receive, send: Send) -> None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        message = None
        try:
            if (path := scope["path"].rstrip("/")) != PATH:
                await self._serve_operator(path, scope["method"], headers, receive, send)
                return
            name = self._guard.check(headers)
            if scope["method"] == "POST":
                message = await self._read_body(headers, receive)
                await self._post(message, name, headers, receive, send)
            elif scope["method"] == "GET" and _SESSION in headers:
                await self.sessions.find(headers[_SESSION], name).standing.carry(
                    receive, send, {}, is_modern=False
                )
            elif scope["method"] == "DELETE" and _SESSION in headers:
                self.sessions.close(
                    self.sessions.find(headers[_SESSION], name), "the client ended its session"
                )
                await send_whole(send, 200, b"", {})
            else:
                raise Refusal(405, "Send MCP messages with POST.", {"allow": "POST"})
        except Refusal as refusal:
            error = rpc.RpcError(rpc.INVALID_REQUEST, str(refusal))
            await send_whole(send, refusal.status, _error_body(message, error), refusal.headers)
        except rpc.RpcError as error:
            await send_whole(send, 400, _error_body(message, error), {})

    async def _serve_operator(
        self, path: str, method: str, headers: _Headers, receive: Receive, send: Send
    ) -> None:
        """A load balancer has no token, so the two probes say no more than a word."""
        if path == "/control":
            from trunkline.control.methods import answer

            self._guard.check_operator(headers)
            if method != "POST":
                raise Refusal(405, "Send JSON-RPC with POST.", {"allow": "POST"})
            body = await answer(self._gateway, await self._read_bytes(headers, receive))
            await send_whole(send, 200 if body else 202, body, {})
        elif path in ("/healthz", "/readyz"):
            state = self._readiness() if path == "/readyz" else "ok"
            await send_whole(send, 200 if state == "ok" else 503, codec.encode({"status": state}), {})
        else:
            raise Refusal(404, f"The MCP endpoint is {PATH}.")

    def _readiness(self) -> str:
        if self._is_draining:
            return "closing"
        if not self._hub.has_baseline:
            return "starting"
        return "ok" if self._gateway.store.ledger.is_ready() else "store_unavailable"

    async def _read_body(self, headers: _Headers, receive: Receive) -> Any:
        body = await self._read_bytes(headers, receive)
        if trace.recorder:
            trace.recorder("client", "in", body.replace(b"\n", b" "))
        try:
            return codec.decode(body, self._limits.max_nesting)
        except codec.Malformed as error:
            raise rpc.RpcError(rpc.PARSE_ERROR, f"Refused: {error}") from None

    async def _read_bytes(self, headers: _Headers, receive: Receive) -> bytes:
        # A web page cannot send this type to another origin without asking first.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal(415, "Send the header Content-Type: application/json.")
        limit, body, has_more = self._limits.max_message_bytes, bytearray(), True
        while has_more:
            if max(len(body), int(headers.get("content-length", 0))) > limit:
                break
            part = await receive()
            if part["type"] == "http.disconnect":
                raise Refusal(400, "The request was cut off.")
            body += part.get("body", b"")
            has_more = part.get("more_body", False)
        if has_more or len(body) > limit:
            raise Refusal(413, f"The message is past the limit of {limit} bytes (limits.max_message_bytes).")
        return bytes(body)

    async def _post(
        self, message: Any, name: str | None, headers: _Headers, receive: Receive, send: Send
    ) -> None:
        if self._is_closed:
            raise Refusal(503, "The gateway is closing.")
        items = message if isinstance(message, list) else [message]
        if not items or not all(map(_is_well_formed, items)):
            raise rpc.RpcError(rpc.INVALID_REQUEST, "The body is not a JSON-RPC message.")
        method, params = items[0].get("method", ""), items[0].get("params")
        params = params if isinstance(params, dict) else {}
        version = headers.get("mcp-protocol-version", protocol.LEGACY[0])
        if isinstance(message, dict) and (eras.is_modern(method, params) or version == protocol.MODERN):
            await self._post_modern(self._modern_client(name), message, params, headers, receive, send)
            return
        if version not in protocol.LEGACY and method != "initialize":
            raise eras.unsupported(version)
        is_opening = isinstance(message, dict) and method == "initialize" and is_request(message)
        session = self.sessions.open(name) if is_opening else self.sessions.find(headers.get(_SESSION), name)
        if isinstance(message, list) and not session.client.peer.takes_batches:
            raise rpc.RpcError(rpc.INVALID_REQUEST, "Only revision 2025-03-26 has batches. Send one message.")
        outbox = Outbox(ends_with_answer=True)
        session.client.peer.through(outbox).route(message, b"")
        if any(map(is_request, items)):  # In this era, a dropped stream does not cancel its request.
            await outbox.carry(receive, send, {_SESSION: session.id} if is_opening else {}, is_modern=False)
        else:
            await send_whole(send, 202, b"", {})

    async def _post_modern(
        self, client: Client, message: Json, params: Json, headers: _Headers, receive: Receive, send: Send
    ) -> None:
        if not is_request(message):  # Clients share this hub, so a cancel by id could hit another's request.
            await send_whole(send, 202, b"", {})
            return
        check_mirrors(headers, message["method"], params, client.service.hub.roster)
        outbox = Outbox(ends_with_answer=True)
        request = rpc.Request(client.peer.through(outbox), message["id"], message["method"], params)
        client.on_request(request)
        try:
            await outbox.carry(receive, send, {}, is_modern=True)
        finally:
            client.cancel(request)


def _is_well_formed(message: object) -> bool:
    if not isinstance(message, dict) or type(message.get("id", 0)) not in (int, float, str):
        return False
    return (
        isinstance(message["method"], str)
        if "method" in message
        else bool({"result", "error"} & message.keys())
    )


def _error_body(message: object, error: rpc.RpcError) -> bytes:
    known = (
        {"id": message["id"]}
        if isinstance(message, dict) and _is_well_formed(message) and is_request(message)
        else {}
    )
    return codec.encode({"jsonrpc": "2.0", **known, "error": error.to_wire()})
