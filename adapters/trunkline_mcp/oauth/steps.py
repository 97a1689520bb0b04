"""Our settings and stored tokens in the terms of the SDK's OAuth steps, and the refresh step."""

import asyncio
import json

from mcp.client.oauth import OAuthError, OAuthSteps, RegisteredClient, ServerSettings, StepContext, Tokens
from pydantic import ValidationError

from trunkline.config.entries import OAuthConfig
from trunkline.config.model import ConfigError
from trunkline.hub.connection import Remote
from trunkline_mcp.oauth.store import TokenStore

_TOKEN_TIMEOUT_SEC = 15


def context(remote: Remote, issuer: str | None, redirect_uri: str | None = None) -> StepContext:
    """`issuer` is the authorization server that a pre-registered client belongs to, once that is known."""
    oauth = remote.oauth or OAuthConfig()
    client = None
    if oauth.client_id and issuer:
        client = RegisteredClient(issuer=issuer, client_id=oauth.client_id, client_secret=oauth.client_secret)
    settings = ServerSettings(
        client=client,
        scopes=" ".join(oauth.scopes).split() or None,
        redirect_uri=redirect_uri,
        # A redirect URI that was registered beforehand cannot vary with the issuer.
        allow_fixed_redirect_uri=bool(oauth.client_id or oauth.client_metadata_url),
        token_timeout=_TOKEN_TIMEOUT_SEC,
    )
    return StepContext(
        server_url=remote.url,
        settings=settings,
        client_name="Trunkline",
        client_metadata_url=oauth.client_metadata_url,
    )


def cause(error: OAuthError) -> str:
    """Its first sentence. The rest is advice for programmers, and the server's text may echo a token."""
    return str(error).partition(". ")[0]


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
        raise ConfigError(f"{store.path} is damaged")
    try:
        fresh = asyncio.run(OAuthSteps().refresh(context(remote, tokens.authorization_server.issuer), tokens))
    except OAuthError as error:
        if error.error_code == "invalid_grant":  # It is dead for good, so no process should offer it again.
            save(store, tokens.model_copy(update={"refresh_token": None}))
        raise ConfigError(cause(error)) from None
    save(store, fresh)
