"""npm's oidc-provider for the length of a test, and an MCP server that takes its tokens."""

import contextlib
import json
import shlex
import subprocess
import sys
from pathlib import Path

import jwt

from tests.support.oauth_server import Handler, OAuthServer

# A value for $BROWSER. The provider needs its cookies back.
_VISIT = "import sys, urllib.request as r; r.build_opener(r.HTTPCookieProcessor).open(sys.argv[1]).read()"
BROWSER = shlex.join([sys.executable, "-IS", "-c", _VISIT, "%s"])


@contextlib.contextmanager
def provider(clients=(), groups=None, *, always_refreshes=False):
    """Yields its issuer. Access tokens are JWTs for the `resource` asked for, with the holder's `groups`.

    One that `always_refreshes` gives a refresh token without the scope `offline_access`.
    """
    settings = json.dumps({"clients": clients, "groups": groups or {}, "alwaysRefreshes": always_refreshes})
    command = ["node", Path(__file__).with_name("oidc_provider.mjs"), settings]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield next(line for line in process.stdout if line.startswith("issuer ")).split()[1]


def machine(client_id, **metadata):
    """A client with the client-credentials grant alone."""
    only = {"grant_types": ["client_credentials"], "response_types": [], "redirect_uris": []}
    return {"client_id": client_id, **only, **metadata}


def protected_server(issuer):
    """`claims` has those of each token that it has seen, and `expire` makes it refuse them all."""
    keys = jwt.PyJWKClient(f"{issuer}/jwks")

    class Protected(Handler):
        def do_GET(self):
            if self.path != "/.well-known/oauth-protected-resource/mcp":
                return self.send(405)
            return self.send(200, {"resource": server.url, "authorization_servers": [issuer]})

        def serve_mcp(self, message):
            token = self.headers.get("Authorization", "").removeprefix("Bearer ")
            if token and token not in server.claims:
                with contextlib.suppress(jwt.PyJWTError):
                    key = keys.get_signing_key_from_jwt(token)
                    claims = jwt.decode(token, key, ["RS256"], audience=server.url, issuer=issuer)
                    server.claims[token], server.access[token] = claims, claims.get("scope", "")
            super().serve_mcp(message)

    server = OAuthServer(Protected)
    server.claims, server.expire = {}, server.access.clear
    return server
