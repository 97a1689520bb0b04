"""`trunkline login SERVER --gateway URL`: logs in on this machine, and hands the result to the gateway."""

import json
import os
import time
from collections.abc import Awaitable, Callable

import httpx2
from mcp.client.oauth import OAuthError, Tokens
from msgspec.structs import replace
from pydantic import ValidationError

from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import Remote
from trunkline.interfaces.errors import ConfigError
from trunkline.interfaces.front import CLIENT_VARIABLE
from trunkline.interfaces.holders import is_secure
from trunkline_mcp.network.messages import Response
from trunkline_mcp.oauth import consent
from trunkline_mcp.oauth.credentials import Credentials, configured_header
from trunkline_mcp.oauth.store import FileTokens
from trunkline_mcp.oauth.team.messages import LONGEST_NAME, PATH, HandedCode, HandedTokens, Plan, Request
from trunkline_mcp.upstream.http.bodies import PastLimit, read_body
from trunkline_mcp.upstream.http.client import HttpClient
from trunkline_mcp.upstream.http.evidence import broken


class GatewayLogin:
    def __init__(
        self, gateway: Remote, say: Callable[[str], None], sign_in: Callable[[], Awaitable[None]]
    ) -> None:
        """`sign_in` is an ordinary login to the gateway itself. It and the methods raise ConfigError."""
        if not is_secure(gateway.url):
            raise ConfigError("--gateway must use HTTPS, or be on loopback, since tokens are sent to it")
        if configured_header(gateway) is None and (token := os.environ.get(CLIENT_VARIABLE, "").strip()):
            gateway = replace(gateway, headers=gateway.headers | {("Authorization", f"Bearer {token}")})
        self._gateway = gateway
        self._say = say
        self._sign_in = sign_in

    async def log_in(self, server: str, forget: bool) -> None:
        if len(server) > LONGEST_NAME or not server.isprintable():
            raise ConfigError("that is no server's name. Give the one that the gateway knows it by")
        if forget:
            request = Request(server=server, action="forget")
        else:
            plan = _plan_in(await self._ask(Request(server=server, action="begin")))
            request = await self._authorize(server, plan)
        self._say(str((await self._ask(request)).get("message")))

    async def _authorize(self, server: str, plan: Plan) -> Request:
        # The gateway has done the discovery, so this machine needs no way to the server itself.
        remote = replace(self._gateway, name=server, headers=frozenset(), oauth=plan.oauth)
        self._say(
            f"The gateway will keep your login to {plan.discovery.resource} for its client {plan.client}."
        )
        try:
            pending, callback = await consent.ask_consent(remote, plan.discovery, plan.scopes, self._say)
            if plan.wants_code:
                fields = pending.model_dump(include={"state", "code_verifier", "redirect_uri", "scopes"})
                return Request(server=server, action="keep", code=HandedCode(callback=callback, **fields))
            tokens = await consent.exchange(remote, pending, callback)
            return Request(server=server, action="keep", tokens=_handed(tokens))
        except OAuthError as error:
            raise consent.explained(error, plan.oauth) from None
        except ValidationError:
            raise ConfigError(
                "the authorization server's answer is too long, or is not plain ASCII"
            ) from None

    async def _ask(self, request: Request) -> Json:
        response, body = await self._post(request)
        challenge = response.headers.get("www-authenticate", "")
        if (
            response.status_code == 401
            and "resource_metadata" in challenge
            and not configured_header(self._gateway)
        ):
            self._say("First sign in to the gateway.")
            FileTokens(self._gateway).remember(challenge)
            await self._sign_in()
            response, body = await self._post(request)
        try:
            answer = json.loads(body)
        except ValueError:
            answer = None
        if response.status_code == 401:
            raise ConfigError(
                f"the gateway does not know you. Set {CLIENT_VARIABLE} to your own client's token"
            )
        match answer:
            case {"error": {"message": str(message)}}:
                raise ConfigError(f"the gateway refused: {message}")
            case dict() if response.is_success:
                return answer
        if response.status_code >= 500:
            raise ConfigError(f"the gateway answered HTTP {response.status_code}. Its log may say why")
        raise ConfigError(
            f"the gateway answered HTTP {response.status_code}. Give the URL of its MCP endpoint, and check "
            f"that its proxy passes on {PATH} below that"
        )

    async def _post(self, request: Request) -> tuple[Response, bytes]:
        client, body = (
            HttpClient(self._gateway, Credentials(self._gateway)),
            request.model_dump_json().encode(),
        )
        try:
            url = httpx2.URL(self._gateway.url)
            url = url.copy_with(path=url.path.rstrip("/") + PATH)
            with await client.send("POST", {"content-type": "application/json"}, body, url=url) as response:
                return response, await read_body(response, self._gateway.limits)
        except PastLimit as error:
            raise ConfigError(f"the gateway's answer was not read: {error}") from None
        except (httpx2.RequestError, httpx2.InvalidURL) as error:
            raise ConfigError(f"the gateway did not answer: {broken(error, Reach.SENT).detail}") from None
        finally:
            await client.close()


def _plan_in(answer: Json) -> Plan:
    try:
        plan = Plan.model_validate(answer)
    except ValidationError:
        raise ConfigError("the gateway's answer is not understood. Use its release of Trunkline") from None
    found = plan.discovery.authorization_server
    urls = found.authorization_endpoint, found.token_endpoint, found.registration_endpoint
    if not all(is_secure(it) for it in urls if it):
        raise ConfigError("the gateway names an authorization server without HTTPS")
    return plan


def _handed(tokens: Tokens) -> HandedTokens:
    assert tokens.client
    return HandedTokens.model_validate(
        tokens.model_dump(include={"access_token", "refresh_token", "scopes", "requested_scopes"})
        | tokens.client.model_dump(include={"issuer", "client_id", "client_secret"})
        | {
            "expires_in": tokens.expires_at and tokens.expires_at - time.time(),
            "auth_method": tokens.client.token_endpoint_auth_method,
        }
    )
