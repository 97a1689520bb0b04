"""The gateway's half of `trunkline login --gateway`.

Every address that it stores or contacts comes from the server's entry, or from its own discovery there.
"""

import math
import secrets
import string
import time
from functools import partial

import httpx2
from mcp.client.oauth import Discovery, OAuthError, OAuthSteps, PendingAuthorization, RegisteredClient, Tokens
from msgspec.structs import replace
from pydantic import ValidationError

from trunkline.events.record import Json
from trunkline.events.validated import describe
from trunkline.events.verdict import Reach
from trunkline.interfaces import audit
from trunkline.interfaces.connection import OAuthConfig, Remote
from trunkline.interfaces.errors import ConfigError
from trunkline.interfaces.front import Gateway
from trunkline.redaction import REDACTOR
from trunkline_mcp.network.client import new_client
from trunkline_mcp.oauth import consent, login, steps
from trunkline_mcp.oauth.credentials import is_brief
from trunkline_mcp.oauth.shared_store import LOGIN_ID, UNPROVEN, store_of
from trunkline_mcp.oauth.team.messages import HandedCode, HandedTokens, Plan, Request
from trunkline_mcp.upstream.http.evidence import broken

_LARGEST_BYTES = 128 * 1024
_PING = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
_WITHOUT_SESSION = (400, 404, 405)  # What a server may say to that ping, once it has taken the token.


async def answer(body: bytes, gateway: Gateway, client: str | None) -> Json:
    """Raises ConfigError or StoreError."""
    if len(body) > _LARGEST_BYTES:
        raise ConfigError(f"A request to log in may have {_LARGEST_BYTES} bytes")
    try:
        request = Request.model_validate_json(body)
    except ValidationError as error:
        raise ConfigError(f"This is no request to log in: {describe(error)}") from None
    remote = gateway.server_to_log_in_to(client, request.server)
    oauth, store = remote.oauth or OAuthConfig(), store_of(remote)
    if request.action == "forget":
        message = await login.log_out(remote, store)
        gateway.note_login(client)
        audit.note("logout", client=client, server=remote.name)
        return {"message": message}
    await store.catch_up()
    store.tokens()  # A key that is missing or wrong stops the login, before it can replace anything.
    try:
        discovery = await steps.discover(oauth, steps.context(remote))
        if request.action == "begin":
            scopes = await OAuthSteps().select_scopes(login.context_after(remote, store), discovery)
            await store.in_thread(store.forget_challenges)  # A bad scope must not spoil every later login.
            return _plan(remote, oauth, discovery, scopes)
        if request.code and _has_secret(oauth):
            tokens = await _exchanged(remote, discovery, request.code)
        elif request.tokens and not _has_secret(oauth):
            tokens = _rebuilt(oauth, discovery, request.tokens)
            if not await _is_proven(remote, tokens.access_token):
                tokens = tokens.model_copy(update={UNPROVEN: tokens.access_token})
        else:
            raise ConfigError("That is not what this server's login needs. Run the command again")
    except OAuthError as error:
        raise consent.explained(error, oauth) from None
    tokens = tokens.model_copy(update={LOGIN_ID: secrets.token_hex(8)})
    await store.in_thread(partial(login.keep, store, tokens))
    gateway.note_login(client)
    audit.note("login", client=client, server=remote.name)
    brief = " No refresh token was given, so it will expire." if is_brief(tokens.model_dump()) else ""
    return {"message": f"You are logged in. The gateway uses this login for your calls alone.{brief}"}


def _has_secret(oauth: OAuthConfig) -> bool:
    return bool(oauth.client_id and (oauth.client_secret or oauth.private_key))


def _plan(remote: Remote, oauth: OAuthConfig, discovery: Discovery, scopes: list[str]) -> Json:
    assert remote.login
    if REDACTOR.text(discovery.resource) != discovery.resource:
        raise ConfigError("The server's URL holds a secret, which a login would show. Set its oauth.resource")
    return Plan(
        client=remote.login.client or "",
        discovery=discovery,
        scopes=tuple(scopes),
        oauth=replace(oauth, client_secret=None, private_key=None),
        wants_code=_has_secret(oauth),
    ).model_dump(mode="json")


async def _exchanged(remote: Remote, discovery: Discovery, code: HandedCode) -> Tokens:
    client = steps.context(remote, discovery.authorization_server.issuer).settings.client
    assert client
    fields = code.model_dump(exclude={"callback"})
    pending = PendingAuthorization(url="", discovery=discovery, client=client, expires_at=math.inf, **fields)
    try:
        return await consent.exchange(remote, pending, code.callback)
    except ValueError:
        raise ConfigError("The redirect URI is not a valid URL") from None


def _rebuilt(oauth: OAuthConfig, discovery: Discovery, handed: HandedTokens) -> Tokens:
    server = discovery.authorization_server
    if handed.issuer.rstrip("/") not in (server.issuer.rstrip("/"), (oauth.issuer or "").rstrip("/")):
        raise ConfigError(f"The tokens are not from {server.issuer}, which the server names")
    if oauth.client_id not in (None, handed.client_id):
        raise ConfigError("The tokens are not for the client in the server's oauth.client_id")
    client = RegisteredClient(
        issuer=server.issuer,
        client_id=handed.client_id,
        client_secret=handed.client_secret,
        token_endpoint_auth_method=handed.auth_method if handed.client_secret else "none",
        kind="pre_registered" if oauth.client_id else "dynamic",
    )
    return Tokens(
        **handed.model_dump(include={"access_token", "refresh_token", "scopes", "requested_scopes"}),
        expires_at=None if handed.expires_in is None else time.time() + handed.expires_in,
        authorization_server=server,
        resource=discovery.resource if oauth.send_resource else None,
        client=client,
    )


async def _is_proven(remote: Remote, token: str) -> bool:
    """Whether the server tells it from a made-up one. Raises ConfigError if the server refuses it."""
    status = await _status_with(remote, token)
    if status == 401 and not remote.headers_helper:  # It may only have missed the helper's headers.
        raise ConfigError("The server does not take that token, so it was not kept")
    if not (200 <= status < 300 or status in _WITHOUT_SESSION):
        return False
    return await _status_with(remote, _made_up_like(token)) in {400, 401, 403} - {status}


def _made_up_like(token: str) -> str:
    """Of the same shape, so that a server which checks only that answers both alike."""
    kinds = string.ascii_lowercase, string.ascii_uppercase, string.digits
    return "".join(secrets.choice(next((it for it in kinds if char in it), char)) for char in token)


async def _status_with(remote: Remote, token: str) -> int:
    headers = dict(remote.headers) | {
        "Authorization": f"Bearer {token}",
        "Accept": "application/json, text/event-stream",
    }
    method, body = ("GET", None) if remote.uses_old_sse else ("POST", _PING)
    try:
        async with (
            new_client() as client,
            client.stream(method, remote.url, headers=headers, json=body) as got,
        ):
            return got.status_code
    except httpx2.RequestError as error:
        raise ConfigError(f"The token could not be tried: {broken(error, Reach.SENT).detail}") from None
