"""Reads an entry's OAuth settings, as each host spells them."""

import re
from typing import Any

from trunkline.config.entries import OAuthConfig
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.tables import Table, letters, without_nulls

KEYS = (*OAuthConfig.known_keys(), "callback_port")
_SPELLINGS = {"scope": "scopes", "callbackurl": "redirect_uri", "authorizationserverissuer": "issuer"}
_BY_LETTERS = {letters(key): key for key in KEYS} | _SPELLINGS
_WELL_KNOWN = re.compile(r"/\.well-known/(?:openid-configuration|oauth-authorization-server)|\?.*")


def oauth_of(entry: Table) -> Any:
    """A value of the wrong type is kept, to be reported."""
    oauth = entry.get("oauth", {})
    if not isinstance(oauth, dict):
        return None if isinstance(oauth, bool) else oauth
    codexs = {"scopes": entry.get("scopes"), "resource": entry.get("oauth_resource")}
    cursors = entry["auth"] if isinstance(entry.get("auth"), dict) else {}
    written = without_nulls(codexs | cursors | oauth)
    oauth = {_BY_LETTERS.get(letters(key), letters(key)): value for key, value in written.items()}
    if isinstance(scopes := oauth.get("scopes"), str):
        oauth["scopes"] = scopes.split()
    if "/.well-known/" in (url := str(oauth.get("authservermetadataurl"))):  # Claude Code's.
        oauth.setdefault("issuer", _WELL_KNOWN.sub("", url))
    params, audiences = oauth.get("authorization_params", {}), oauth.pop("audiences", None)  # Gemini CLI's.
    if isinstance(params, dict) and isinstance(audiences, list) and audiences:
        oauth["authorization_params"] = {"audience": " ".join(map(str, audiences))} | params
    return oauth or None


def with_redirect_uri(host: Host | None, entry: Table) -> Table:
    """A client was registered with the address that its host makes of `callback_port`."""
    oauth = entry["oauth"]
    if not isinstance(oauth, dict) or not (port := oauth.get("callback_port")):
        return entry
    if host is known.OPENCODE:
        uri = f"http://127.0.0.1:{port}/mcp/oauth/callback"
    else:
        uri = f"http://{'127.0.0.1' if host is known.CODEX else 'localhost'}:{port}/callback"
    return entry | {"oauth": {"redirect_uri": uri} | oauth}
