"""`trunkline login`: the SDK's authorization steps, in order, from discovery to stored tokens."""

import asyncio
from collections.abc import Callable
from dataclasses import replace  # noqa: TID251  It is for the SDK's own.
from functools import partial

import httpx2
from mcp.client.oauth import (
    Challenge,
    OAuthError,
    OAuthSteps,
    StepContext,
    Tokens,
)

from trunkline.interfaces.connection import OAuthConfig, Remote
from trunkline.interfaces.errors import ConfigError
from trunkline_mcp.oauth import advice, steps
from trunkline_mcp.oauth.consent import ask_consent, exchange, explained
from trunkline_mcp.oauth.credentials import FOR_A_LASTING_LOGIN, configured_header, is_brief
from trunkline_mcp.oauth.store import FileTokens, TokenStore
from trunkline_mcp.oauth.team.login import GatewayLogin

_LOGGED_IN = "You are logged in. A gateway that is running uses the login from its next request."


async def login(
    remote: Remote, say: Callable[[str], None], forget: bool = False, server: str | None = None
) -> None:
    """With `server`, `remote` is a team's gateway, which is to keep the login to that server of its own."""
    if server is not None:
        await GatewayLogin(remote, say, partial(_log_in_here, remote, say, "You are signed in.")).log_in(
            server, forget
        )
    else:
        await _log_in_here(remote, say, _LOGGED_IN, forget)


async def _log_in_here(
    remote: Remote, say: Callable[[str], None], success: str, forget: bool = False
) -> None:
    oauth, store = remote.oauth or OAuthConfig(), FileTokens(remote)
    if not forget and configured_header(remote) is not None:
        raise ConfigError("the server's entry sets an Authorization header. Remove it to use a login instead")
    try:
        if forget:
            say(await log_out(remote, store))
        elif oauth.is_unattended:
            await asyncio.to_thread(_grant, remote, store)
            say("The client's credentials work. A gateway gets its own tokens with them, and needs no login.")
        else:
            tokens = await _authorize(remote, oauth, store, say)
            await store.in_thread(partial(keep, store, tokens))
            say(success)
            if is_brief(tokens.model_dump()):
                say(f"No refresh token was given, so this login will expire. {FOR_A_LASTING_LOGIN}.")
    except OAuthError as error:
        if error.error_code == "invalid_scope":  # A remembered scope must not spoil every later login.
            store.forget_challenges()
        raise explained(error, oauth) from None
    except OSError as error:
        raise ConfigError(f"{error}. Check that {store.path.parent} is writable") from None


def context_after(remote: Remote, store: TokenStore) -> StepContext:
    """With the last login, and what the server has asked for since."""
    challenges = [
        challenge
        for header in store.challenges()
        if (challenge := Challenge.from_response(_refusal(header), remote.url))
    ]
    return replace(
        steps.context(remote),
        tokens=steps.load(store),
        challenge=challenges[-1] if challenges else None,
        additional_scopes=[scope for each in challenges if each.insufficient_scope for scope in each.scopes],
    )


async def _authorize(
    remote: Remote, oauth: OAuthConfig, store: TokenStore, say: Callable[[str], None]
) -> Tokens:
    context = context_after(remote, store)
    discovery = await steps.discover(oauth, context)
    issuer, old = discovery.authorization_server.issuer, context.tokens
    known = old.client if old and not oauth.issuer else None
    # The MCP server names the issuer, and must not be able to steer a client's secret elsewhere.
    if known and known.client_id == oauth.client_id and known.issuer != issuer:
        raise ConfigError(
            f"the client {known.client_id} belongs to {known.issuer}, but the server now names {issuer}. "
            "Register a client there, or run this command with --forget first if you trust the change"
        )
    scopes = await OAuthSteps().select_scopes(context, discovery)
    return await exchange(remote, *await ask_consent(remote, discovery, scopes, say))


def _refusal(header: str) -> httpx2.Response:
    return httpx2.Response(401, headers={b"WWW-Authenticate": header.encode(errors="replace")})


def keep(store: TokenStore, tokens: Tokens) -> None:
    with store.locked():  # Otherwise a refresh of the old token could be saved over this one.
        steps.save(store, tokens)
    store.forget_challenges()


def _grant(remote: Remote, store: TokenStore) -> None:
    with store.locked():
        steps.grant(remote, store)


async def log_out(remote: Remote, store: TokenStore) -> str:
    tokens, is_unread = await store.in_thread(partial(_take, store))
    if is_unread:
        return "The login is forgotten, but could not be read to revoke it. Revoke it in your account there."
    if tokens is None:
        return "No login is stored for this server now, and there was no token to revoke."
    try:
        if await OAuthSteps().revoke(steps.context(remote, tokens.authorization_server.issuer), tokens):
            return "The login is forgotten, and its token is revoked."
        cause = "the authorization server offers no way"
    except OAuthError as error:
        cause = advice.cause(error)
    return f"The login is forgotten, but its token is not revoked: {cause}. Revoke it in your account there."


def _take(store: TokenStore) -> tuple[Tokens | None, bool]:
    """Also says whether it was deleted unread, for its newer format or another key."""
    with store.locked():  # Otherwise a refresh could bring it back.
        try:
            return steps.load(store), False
        except ConfigError:
            return None, True
        finally:
            store.forget()
