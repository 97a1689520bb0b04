"""Why an OAuth step failed, and the setting that would mend it."""

import re

from mcp.client.oauth import OAuthError, OAuthUnavailableError, PreRegistrationRequiredError

from trunkline.interfaces.connection import OAuthConfig
from trunkline_mcp.network.messages import Unreachable

_ENTRAS_CODE = re.compile(r"AADSTS\d{1,9}")
_ABOUT_RESOURCE = re.compile(r"AADSTS(9010010|901002)\b|\bresource\W{1,2}(request )?param", re.IGNORECASE)
_ISSUER = "If you trust it, set oauth.issuer to the authorization server's address (for Entra, your tenant's)"
_CLIENT = "Check oauth.client_id, and oauth.client_secret or oauth.private_key"
_BY_REASON = {
    "pkce_not_advertised": "If it has S256 all the same, as Entra does, set oauth.assume_pkce to true",
    "issuer_mismatch": _ISSUER,
    "iss_mismatch": _ISSUER,
    "metadata_not_found": "Check the URL. Set oauth.issuer, or oauth.authorization_url and oauth.token_url",
    "resource_mismatch": "If you trust it, set oauth.resource to the one that the server publishes",
    "access_denied": "Try again, and allow access in the browser",
    "client_rejected": _CLIENT,
    "assertion_provider_failed": "Check that oauth.private_key is a PEM key for oauth.signing_algorithm",
    "invalid_settings": "Correct the server's oauth settings",
}
_BY_CODE = {"invalid_scope": "Check oauth.scopes", "bad_client_secret": _CLIENT, "invalid_client_id": _CLIENT}


def cause(error: OAuthError) -> str:
    """Its first sentence. The rest is advice for programmers, and the server's text may echo a token."""
    if isinstance(error.__cause__, Unreachable):
        return str(error.__cause__)
    code = _ENTRAS_CODE.search(error.description or "")
    return str(error).partition(". ")[0] + (f" ({code[0]})" if code else "")


def cure(error: OAuthError, oauth: OAuthConfig, redirect_uri: str = "") -> str:
    if isinstance(error, PreRegistrationRequiredError):
        return (
            f"Register a client at {error.issuer} with the redirect URI {redirect_uri}, "
            "and set oauth.client_id in the server's entry"
        )
    if error.error_code == "invalid_target" or _ABOUT_RESOURCE.search(error.description or ""):
        if oauth.send_resource:
            return (
                "It refuses the parameter `resource`: set oauth.send_resource to false, or set oauth.resource"
            )
        return "Set oauth.send_resource to true, or check oauth.scopes"
    if known := _BY_REASON.get(error.reason) or _BY_CODE.get(error.error_code or ""):
        return known
    if isinstance(error, OAuthUnavailableError):
        return "Check the URL and the network, and try again"
    return "Check the server's URL and oauth settings, or give it a token in an Authorization header"
