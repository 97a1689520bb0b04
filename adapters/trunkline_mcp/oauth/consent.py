"""The steps of a login that need its user: from the browser to the tokens."""

from collections.abc import Callable, Sequence

from anyio.abc import SocketAttribute
from mcp.client.oauth import Discovery, OAuthError, OAuthSteps, PendingAuthorization, Tokens

from trunkline.interfaces.connection import OAuthConfig, Remote
from trunkline.interfaces.errors import ConfigError
from trunkline_mcp.oauth import advice, browser, steps

_BROWSER_WAIT_SEC = 300
_REGISTERED_PATH = "/callback"


def explained(error: OAuthError, oauth: OAuthConfig) -> ConfigError:
    uri = oauth.redirect_uri or f"http://{browser.HOST}:{browser.USUAL_PORT}{_REGISTERED_PATH}"
    return ConfigError(f"the login failed: {advice.cause(error)}. {advice.cure(error, oauth, uri)}")


async def ask_consent(
    remote: Remote, discovery: Discovery, scopes: Sequence[str], say: Callable[[str], None]
) -> tuple[PendingAuthorization, str]:
    """Also returns the address that the browser came back to."""
    sdk, oauth = OAuthSteps(), remote.oauth or OAuthConfig()
    async with await browser.listen(oauth.redirect_uri) as listener:
        origin = f"http://{browser.HOST}:{listener.extra(SocketAttribute.local_port)}"
        # A path for each issuer shows which one sent a code, even if it sends no `iss`.
        uri = oauth.redirect_uri or origin + (
            _REGISTERED_PATH if oauth.client_id else "/{issuer_hash}/callback"
        )
        context = steps.context(remote, discovery.authorization_server.issuer, uri)
        client = await sdk.get_client(context, discovery, scopes)
        pending = await sdk.start_authorization(context, discovery, client, scopes)
        say(f"Log in with your browser. If it does not open, go to:\n{pending.url}")
        callback = await browser.visit(pending.url, pending.state, listener, _BROWSER_WAIT_SEC)
    if callback is None:
        raise ConfigError(
            f"no browser came back to {pending.redirect_uri} within {_BROWSER_WAIT_SEC} s. "
            "Try again, and forward that port if the browser is on another machine. If the page refused the "
            "redirect URI, set oauth.callback_port or oauth.redirect_uri. If it refused `resource`, "
            "set oauth.send_resource to false"
        )
    return pending, origin + callback


async def exchange(remote: Remote, pending: PendingAuthorization, callback: str) -> Tokens:
    oauth = remote.oauth or OAuthConfig()
    context = steps.context(remote, pending.discovery.authorization_server.issuer)
    tokens = await OAuthSteps().finish_authorization(context, pending, callback)
    # A gateway that has this URL from an editor refreshes it without the entry's settings.
    return tokens if oauth.send_resource else tokens.model_copy(update={"resource": None})
