"""An issuer on loopback that publishes keys, and signs whatever a test asks it to."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec

AUDIENCE = "https://tools.example.com/mcp"


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class Issuer(ThreadingHTTPServer):
    def __init__(self, algorithm="ES256", key=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.algorithm = algorithm
        self.keys = {"first": key or new_key()}
        self.documents = {
            "/.well-known/openid-configuration": {"issuer": self.url, "jwks_uri": f"{self.url}/keys"}
        }
        self.fetches = 0
        self.is_away = False
        self.settings = {"issuer": self.url, "audience": AUDIENCE}

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def token(self, sub="ann", groups=("eng",), *, kid="first", key=None, algorithm=None, **claims):
        """A claim that is None is left out."""
        now = time.time()
        usual = {"iss": self.url, "aud": AUDIENCE, "sub": sub, "groups": groups, "iat": now, "exp": now + 600}
        payload = {name: it for name, it in (usual | claims).items() if it is not None}
        signer = None if algorithm == "none" else key or self.keys[kid]
        headers = {"kid": kid} if kid else {}
        return jwt.api_jws.encode(json.dumps(payload).encode(), signer, algorithm or self.algorithm, headers)

    def published(self):
        self.fetches += 1
        as_jwk = jwt.get_algorithm_by_name(self.algorithm).to_jwk
        return {
            "keys": [as_jwk(it.public_key(), as_dict=True) | {"kid": kid} for kid, it in self.keys.items()]
        }


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        issuer = self.server
        document = issuer.documents.get(self.path) or (issuer.published() if self.path == "/keys" else None)
        self.send_response(503 if issuer.is_away else 200 if document else 404)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
