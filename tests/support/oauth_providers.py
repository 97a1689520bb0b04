"""The metadata and the habits of Entra, Google and Slack, as their users report them, on loopback."""

from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.support.oauth_server import Handler

CLIENT = {"clientId": "mine", "clientSecret": "hush-hush-hush"}


class Provider(Handler):
    """It registers no client, and takes the secret in the form."""

    scopes = ("read",)
    issuer_path = ""

    def documents(self, origin):
        return {"/.well-known/oauth-authorization-server": self.metadata(origin, origin)}

    def metadata(self, origin, issuer, pkce=("S256",)):
        return {
            "issuer": issuer,
            "authorization_endpoint": f"{origin}/authorization",
            "token_endpoint": f"{origin}/token",
            "token_endpoint_auth_methods_supported": ["client_secret_post"],
        } | ({"code_challenge_methods_supported": pkce} if pkce else {})

    def resource(self):
        return self.server.url

    def objection(self, request):
        """To an authorization request or a token request."""

    def answer(self, asked, tokens):
        return tokens

    def refuse(self, error):
        self.send(400, error)

    def do_GET(self):
        origin, url = self.server.origin, urlsplit(self.path)
        asked = dict(parse_qsl(url.query))
        if url.path == "/.well-known/oauth-protected-resource/mcp":
            listed = {"authorization_servers": [origin + self.issuer_path], "scopes_supported": self.scopes}
            self.send(200, {"resource": self.resource(), **listed})
        elif url.path != "/authorization":
            document = self.documents(origin).get(url.path)
            self.send(200 if document else 404, document)
        elif error := self.objection(asked):
            self.send(302, Location=f"{asked['redirect_uri']}?{urlencode(error | {'state': asked['state']})}")
        else:
            super().do_GET()

    def grant(self, form):
        if form.get("client_secret") != CLIENT["clientSecret"]:
            return self.refuse({"error": "invalid_client"})
        if error := self.objection(form):
            return self.refuse(error)
        return super().grant(form)

    def send(self, status, content=None, **headers):
        if self.path == "/token" and "access_token" in content:
            content = self.answer(self.server.authorizations[-1], content | {"expires_in": 3600})
        if self.path == "/token" and content.get("error") == "invalid_grant":
            status, content = self.dead_grant(status, content)
        super().send(status, content, **headers)

    def dead_grant(self, status, content):
        return status, content


class Entra(Provider):
    issuer_path = "/tenant/v2.0"

    def documents(self, origin):
        return {
            f"/{path}/v2.0/.well-known/openid-configuration": self.metadata(
                origin, f"{origin}/{tenant}/v2.0", pkce=None
            )
            | {"scopes_supported": ["openid", "offline_access"]}
            for path, tenant in (("tenant", "tenant"), ("organizations", "{tenantid}"))
        }

    def objection(self, request):
        if "resource" in request:
            return {"error": "invalid_target", "error_description": "AADSTS9010010: It fits no scope."}
        return None

    def answer(self, asked, tokens):
        return tokens if "offline_access" in asked["scope"] else tokens | {"refresh_token": None}


class EntraForAnyTenant(Entra):
    issuer_path = "/organizations/v2.0"


class EntraAsItsOwnApi(Entra):
    def resource(self):
        return "api://mine"

    def objection(self, request):
        if request.get("grant_type") == "refresh_token" and "scope" not in request:
            return {"error": "invalid_request", "error_description": "AADSTS90009: It asks for itself."}
        return None


class Google(Provider):
    issuer_path = "/"

    def answer(self, asked, tokens):
        if asked.get("access_type") == "offline":
            return tokens
        return {"access_token": tokens["access_token"], "expires_in": 0.001}


class Slack(Provider):
    """Its metadata names another issuer, and its errors come with the status 200."""

    def documents(self, origin):
        return {"/.well-known/oauth-authorization-server": self.metadata(origin, f"{origin}/slack")}

    def resource(self):
        return self.server.origin

    def answer(self, asked, tokens):
        return tokens | {"ok": True, "token_type": "user"}

    def refuse(self, error):
        self.send(200, {"ok": False, "error": "bad_client_secret"})

    def dead_grant(self, status, content):
        return 200, {"ok": False, "error": "invalid_refresh_token"}


class SlackWithUserTokens(Slack):
    """A login's token is under `authed_user`, and a refreshed one is not."""

    beside = ()

    def answer(self, asked, tokens):
        tokens = super().answer(asked, tokens)
        if self.server.refreshes:
            return tokens | {"authed_user": {"id": "U1"}}
        return {"ok": True, "authed_user": tokens | {"id": "U1"}, **dict(self.beside)}


class SlackWithABot(SlackWithUserTokens):
    beside = (("access_token", "the-bots"), ("refresh_token", "the-bots-too"), ("token_type", "bot"))


class Unpublished(Provider):
    def documents(self, origin):
        return {}


class ShortLived(Provider):
    """Its first token has expired at once. Its server would say so only in a tool's result."""

    def answer(self, asked, tokens):
        return tokens if self.server.refreshes else tokens | {"expires_in": 1e-9}


class Forgetful(Handler):
    """It has lost each client by the time that the client refreshes."""

    def grant(self, form):
        if form["grant_type"] == "refresh_token":
            return self.send(401, {"error": "invalid_client"})
        return super().grant(form)

    def send(self, status, content=None, **headers):
        if self.path == "/registration":
            content |= {"client_id": f"client-{len(self.server.authorizations)}"}
        super().send(status, content, **headers)


class FormUnlessAsked(Handler):
    """As GitHub does, it gives tokens as a form unless the request accepts JSON."""

    def send(self, status, content=None, **headers):
        if self.path != "/token" or "application/json" in self.headers.get("Accept", ""):
            return super().send(status, content, **headers)
        self.send_response(status)
        self.send_header("Content-Type", "application/x-www-form-urlencoded")
        self.end_headers()
        return self.wfile.write(urlencode(content).encode())


class QuotedLifetime(Handler):
    def send(self, status, content=None, **headers):
        super().send(
            status, content | {"expires_in": "5250"} if self.path == "/token" else content, **headers
        )


class IssuerWithASlash(Handler):
    """The MCP server names it without one."""

    def send(self, status, content=None, **headers):
        if content and "issuer" in content:
            content |= {"issuer": f"{content['issuer']}/"}
        super().send(status, content, **headers)
