"""An authorization server with rotating refresh tokens, and an MCP server that demands its tokens."""

import base64
import hashlib
import json
import shlex
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from urllib.parse import parse_qsl, urlencode, urlsplit

# A value for $BROWSER: a user who agrees at once.
BROWSER = shlex.join(
    [sys.executable, "-IS", "-c", "import sys, urllib.request as r; r.urlopen(sys.argv[1]).read()", "%s"]
)


class OAuthServer(ThreadingHTTPServer):
    """The tool `meet` answers once `meeting` is full, and `write` needs the scope of that name."""

    request_queue_size = 64

    def __init__(self, handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.access = {}
        self.refreshable = {}
        self.authorizations = []
        self.refreshes = []
        self.rejected = []
        self.accepted = []
        """The headers of each request that the MCP server let in."""
        self.serials = count(1)
        self.registers = True
        self.consents = True
        self.meeting = threading.Barrier(1)
        self.may_refresh = threading.Event()
        self.may_refresh.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.may_refresh.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        if url.path == "/.well-known/oauth-protected-resource/mcp":
            self.send(200, {"resource": server.url, "authorization_servers": [server.origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            names = ["authorization", "token", *(["registration"] if server.registers else [])]
            endpoints = {f"{name}_endpoint": f"{server.origin}/{name}" for name in names}
            self.send(
                200, {"issuer": server.origin, "code_challenge_methods_supported": ["S256"]} | endpoints
            )
        elif url.path == "/authorization":
            server.authorizations.append(asked := dict(parse_qsl(url.query)))
            answer = (
                {"code": len(server.authorizations) - 1} if server.consents else {"error": "access_denied"}
            )
            self.send(
                302, Location=f"{asked['redirect_uri']}?{urlencode(answer | {'state': asked['state']})}"
            )
        else:
            self.send(405)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/registration":
            self.send(201, json.loads(body) | {"client_id": "registered"})
        elif self.path == "/token":
            self.grant(dict(parse_qsl(body)))
        else:
            self.serve_mcp(json.loads(body))

    def grant(self, form):
        server = self.server
        if not server.registers and self.headers["Authorization"] != f"Basic {_base64(b'mine:hush')}":
            return self.send(401, {"error": "invalid_client"})
        if form["grant_type"] == "refresh_token":
            server.refreshes.append(form["refresh_token"])
            scope = server.refreshable.pop(form["refresh_token"], None)
            server.may_refresh.wait()
        else:
            asked = server.authorizations[int(form["code"])]
            proof = _base64(hashlib.sha256(form["code_verifier"].encode()).digest())
            scope = asked["scope"] if proof == asked["code_challenge"] else None
        if scope is None:
            return self.send(400, {"error": "invalid_grant", "error_description": str(form)})
        serial = next(server.serials)
        access, refresh = f"access-{serial}", f"refresh-{serial}"
        server.access[access] = server.refreshable[refresh] = scope
        return self.send(200, {"access_token": access, "refresh_token": refresh, "token_type": "Bearer"})

    def serve_mcp(self, message):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        if (scope := self.server.access.get(token)) is None:
            self.server.rejected.append(token)
            return self.send(401, **{"WWW-Authenticate": 'Bearer scope="read"'})
        self.server.accepted.append(self.headers)
        match message:
            case {"method": "initialize"}:
                result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            case {"method": "tools/list"}:
                result = {"tools": [{"name": name, "inputSchema": {}} for name in ("meet", "write")]}
            case {"method": "tools/call", "params": {"name": "write"}} if "write" not in scope.split():
                return self.send(
                    403, **{"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="write"'}
                )
            case {"method": "tools/call"}:
                self.server.meeting.wait(20)
                result = {"content": [{"type": "text", "text": token}]}
            case {"id": number}:
                error = {"code": -32601, "message": "Method not found"}
                return self.send(200, {"jsonrpc": "2.0", "id": number, "error": error})
            case _:
                return self.send(202)
        return self.send(200, {"jsonrpc": "2.0", "id": message["id"], "result": result})

    def send(self, status, content=None, **headers):
        body = b"" if content is None else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
