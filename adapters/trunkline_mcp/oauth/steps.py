"""Our settings and stored tokens in the terms of the SDK's OAuth steps, and the steps that need no user."""

import asyncio
import contextlib
import json

import httpx2
from mcp.client.auth.extensions.client_credentials import SignedJWTParameters
from mcp.client.oauth import (
    AuthorizationServerMetadata,
    Discovery,
    OAuthError,
    OAuthSteps,
    RegisteredClient,
    ServerSettings,
    StepContext,
    Tokens,
    client_credentials,
)
from pydantic import ValidationError

from trunkline.interfaces.connection import OAuthConfig, Remote
from trunkline.interfaces.errors import ConfigError
from trunkline.interfaces.holders import is_secure
from trunkline_mcp.network.client import new_client
from trunkline_mcp.oauth import advice, slack
from trunkline_mcp.oauth.store import TokenStore

_TOKEN_TIMEOUT_SEC = 15
_GRANT_SEC = 40  # With discovery. Other processes wait 50 s for the lock.
_DEAD_FOR_GOOD = ("invalid_grant", "invalid_refresh_token")  # The second is Slack's.


def context(remote: Remote, issuer: str | None = None, redirect_uri: str | None = None) -> StepContext:
    """`issuer` is the authorization server that a pre-registered client belongs to, once that is known."""
    oauth = remote.oauth or OAuthConfig()
    left_out: dict[str, str | None] = {} if oauth.send_resource else {"resource": None}
    params = {
        name: json.dumps(it) if isinstance(it, bool) else it
        for name, it in oauth.authorization_params.items()
    }
    try:
        settings = ServerSettings(
            client=_client(oauth, oauth.issuer or issuer),
            issuer=oauth.issuer or None,
            # The check is against a server that names a false issuer. This one is the user's own choice.
            skip_issuer_metadata_validation=bool(oauth.issuer),
            resource=oauth.resource or None,
            grant=client_credentials if oauth.is_unattended else None,
            scopes=" ".join(oauth.scopes).split() or ([] if oauth.is_unattended else None),
            redirect_uri=redirect_uri,
            # A redirect URI that was registered beforehand cannot vary with the issuer.
            allow_fixed_redirect_uri=bool(oauth.client_id or oauth.client_metadata_url or oauth.redirect_uri),
            authorization_params=params | left_out,
            token_params=left_out,
            token_timeout=_TOKEN_TIMEOUT_SEC,
            assume_pkce_support=oauth.assume_pkce,
        )
    except ValueError as error:
        raise OAuthError(str(error), reason="invalid_settings") from None
    return StepContext(
        server_url=remote.url,
        settings=settings,
        client_name="Trunkline",
        client_metadata_url=oauth.client_metadata_url,
        http_client_factory=_http_client,
    )


def _http_client() -> httpx2.AsyncClient:
    client = new_client()
    client.event_hooks["response"].append(slack.prefer_user_token)
    return client


def _client(oauth: OAuthConfig, issuer: str | None) -> RegisteredClient | None:
    if not (oauth.client_id and issuer):
        return None
    sign = None
    if oauth.private_key:
        sign = SignedJWTParameters(
            issuer=oauth.client_id,
            subject=oauth.client_id,
            signing_key=oauth.private_key,
            signing_algorithm=oauth.signing_algorithm,
        ).create_assertion_provider()
    return RegisteredClient(
        issuer=issuer, client_id=oauth.client_id, client_secret=oauth.client_secret, assertion_provider=sign
    )


async def discover(oauth: OAuthConfig, context: StepContext) -> Discovery:
    """Endpoints that the entry gives are for a server that publishes none, or others."""
    if not (oauth.token_url and (oauth.authorization_url or oauth.is_unattended)):
        return await OAuthSteps().discover(context)
    urls = [url for url in (oauth.authorization_url, oauth.token_url) if url]
    if not all(is_secure(url) for url in (context.server_url, *urls)):
        message = "The server, oauth.authorization_url and oauth.token_url must use HTTPS, or be on loopback"
        raise OAuthError(message, reason="invalid_settings")
    with contextlib.suppress(OAuthError):
        found = await OAuthSteps().discover(context)
        server = found.authorization_server
        if server.token_endpoint == oauth.token_url and urls[0] in (
            server.authorization_endpoint,
            oauth.token_url,
        ):
            return found
    server = AuthorizationServerMetadata(
        issuer=oauth.issuer or "/".join(urls[0].split("/")[:3]),
        authorization_endpoint=oauth.authorization_url,
        token_endpoint=oauth.token_url,
        code_challenge_methods_supported=("S256",),
    )
    return Discovery(authorization_server=server, resource=oauth.resource or context.server_url)


def load(store: TokenStore) -> Tokens | None:
    try:
        # Only as JSON does the SDK accept fields that a newer release of it stored.
        return Tokens.model_validate_json(json.dumps(store.tokens()))
    except ValidationError:
        return None


def save(store: TokenStore, tokens: Tokens) -> None:
    store.save(tokens.model_dump(mode="json", exclude={"extra"}))  # We have no use for an ID token.


def refresh(remote: Remote, store: TokenStore) -> None:
    """Blocks, and the caller holds the lock. Raises ConfigError with the cause."""
    if (tokens := load(store)) is None:
        raise ConfigError(f"{store.name} is damaged")
    try:
        fresh = asyncio.run(_refreshed(context(remote, tokens.authorization_server.issuer), tokens))
    except OAuthError as error:
        if error.error_code in _DEAD_FOR_GOOD:  # So that no process offers it again.
            save(store, tokens.model_copy(update={"refresh_token": None, "expires_at": None}))
        raise ConfigError(advice.cause(error)) from None
    save(store, fresh)


async def _refreshed(context: StepContext, tokens: Tokens) -> Tokens:
    try:
        return await OAuthSteps().refresh(context, tokens)
    except OAuthError as error:
        # Entra wants the scopes again if the client is also the API. Some others refuse them.
        if "AADSTS90009:" not in (error.description or ""):
            raise
    return await OAuthSteps().refresh(context, tokens, scope=" ".join(tokens.requested_scopes))


def grant(remote: Remote, store: TokenStore) -> None:
    """Like `refresh`, with the client's own credentials."""
    assert remote.oauth
    try:
        save(store, asyncio.run(asyncio.wait_for(_granted(remote.oauth, context(remote)), _GRANT_SEC)))
    except OAuthError as error:
        raise ConfigError(f"{advice.cause(error)}. {advice.cure(error, remote.oauth)}") from None
    except TimeoutError:
        raise ConfigError(f"none came within {_GRANT_SEC} s. Check oauth.issuer and the network") from None


async def _granted(oauth: OAuthConfig, context: StepContext) -> Tokens:
    discovery, settings = await discover(oauth, context), context.settings
    return await OAuthSteps().request_tokens(
        context, discovery, settings.client, settings.scopes or (), grant_type=oauth.grant_type
    )
