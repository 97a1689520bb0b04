"""`trunkline login`: the SDK's authorization steps, in order, from discovery to stored tokens."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

import httpx2
from anyio.abc import SocketAttribute
from mcp.client.oauth import (
    AuthorizationFailedError,
    Challenge,
    OAuthError,
    OAuthSteps,
    OAuthUnavailableError,
    PreRegistrationRequiredError,
    Tokens,
)

from trunkline.config.model import ConfigError
from trunkline.hub.connection import Remote
from trunkline_mcp.oauth import browser, steps
from trunkline_mcp.oauth.credentials import configured_header
from trunkline_mcp.oauth.store import TokenStore

_BROWSER_WAIT_SEC = 300
_REGISTERED_PATH = "/callback"


async def login(remote: Remote, say: Callable[[str], None]) -> None:
    if configured_header(remote) is not None:
        raise ConfigError("the server's entry sets an Authorization header. Remove it to use a login instead")
    store = TokenStore(remote.url)
    try:
        tokens = await _authorize(remote, store, say)
        await asyncio.to_thread(_keep, store, tokens)
    except OAuthError as error:
        if error.error_code == "invalid_scope":  # A remembered scope must not spoil every later login.
            store.forget_challenges()
        raise ConfigError(f"the login failed: {steps.cause(error)}. {_cure(error)}") from None
    except OSError as error:
        raise ConfigError(f"the login failed: {error}. Check that {store.path.parent} is writable") from None


async def _authorize(remote: Remote, store: TokenStore, say: Callable[[str], None]) -> Tokens:
    sdk, old = OAuthSteps(), steps.load(store)
    challenges = [
        challenge
        for header in store.challenges()
        if (challenge := Challenge.from_response(_refusal(header), remote.url))
    ]
    context = replace(
        steps.context(remote, issuer=None),
        tokens=old,
        challenge=challenges[-1] if challenges else None,
        additional_scopes=[scope for each in challenges if each.insufficient_scope for scope in each.scopes],
    )
    discovery = await sdk.discover(context)
    issuer = discovery.authorization_server.issuer
    client_id = remote.oauth and remote.oauth.client_id
    # The MCP server names the issuer, and must not be able to steer a client's secret elsewhere.
    if old and old.client and old.client.client_id == client_id and old.client.issuer != issuer:
        raise ConfigError(
            f"the client {client_id} belongs to {old.client.issuer}, but the server now names {issuer}. "
            f"Register a client there, or delete {store.path} if you trust the change"
        )

    async with await browser.listen() as listener:
        origin = f"http://{browser.HOST}:{listener.extra(SocketAttribute.local_port)}"
        # A path for each issuer shows which one sent a code, even if it sends no `iss`.
        path = _REGISTERED_PATH if client_id else "/{issuer_hash}/callback"
        context = replace(context, settings=steps.context(remote, issuer, origin + path).settings)
        scopes = await sdk.select_scopes(context, discovery)
        client = await sdk.get_client(context, discovery, scopes)
        pending = await sdk.start_authorization(context, discovery, client, scopes)
        say(f"Log in with your browser. If it does not open, go to:\n{pending.url}")
        callback = await browser.visit(pending.url, pending.state, listener, _BROWSER_WAIT_SEC)
    if callback is None:
        raise ConfigError(
            f"no browser came back to {origin} within {_BROWSER_WAIT_SEC} s. "
            "Try again, and forward that port if the browser is on another machine"
        )
    return await sdk.finish_authorization(context, pending, origin + callback)


def _refusal(header: str) -> httpx2.Response:
    return httpx2.Response(401, headers={b"WWW-Authenticate": header.encode(errors="replace")})


def _keep(store: TokenStore, tokens: Tokens) -> None:
    with store.locked():  # Otherwise a refresh of the old token could be saved over this one.
        steps.save(store, tokens)
    store.forget_challenges()


def _cure(error: OAuthError) -> str:
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"Register a client at {error.issuer} with the redirect URI "
            f"http://{browser.HOST}:{browser.USUAL_PORT}{_REGISTERED_PATH}, "
            "and set oauth.client_id in the server's entry"
        )
    if isinstance(error, OAuthUnavailableError):
        return "Check the URL and the network, and try again"
    if isinstance(error, AuthorizationFailedError) and error.reason == "access_denied":
        return "Try again, and allow access in the browser"
    return "Check the server's URL and oauth settings, or give it a token in an Authorization header"
