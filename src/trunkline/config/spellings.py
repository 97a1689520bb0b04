"""Rewrites the hosts' spellings of a server entry as ours. Wrong shapes are left for validation."""

import re
from typing import Any

_KEYS = {
    "serverUrl": "url",
    "transportType": "type",
    "http_headers": "headers",
    "env_file": "envFile",
    "enabledTools": "enabled_tools",
    "disabledTools": "disabled_tools",
}
OTHER_SPELLINGS = (*_KEYS, "transport", "auth", "scopes", "startup_timeout_ms")
_TYPES = {
    "local": "stdio",
    "remote": "http",
    "streamable": "http",
    "streamablehttp": "http",
    "httpstream": "http",
}
_OAUTH_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "clientmetadataurl": "client_metadata_url",
    "scope": "scopes",
}


def respell(written: dict[str, Any]) -> dict[str, Any]:
    entry = _flatten(_without_nulls(written))
    entry = {_KEYS[key]: value for key, value in entry.items() if key in _KEYS} | entry
    if isinstance(kind := entry.get("type"), str):
        entry["type"] = _TYPES.get(_letters(kind), _letters(kind))
    if isinstance(milliseconds := entry.get("startup_timeout_ms"), int | float | str):
        entry.setdefault("startup_timeout_sec", f"{milliseconds}e-3")
    if isinstance(args := entry.get("args"), list):
        entry["args"] = [_as_hosts_print(argument) for argument in args]
    if isinstance(names := entry.get("env_vars"), list):
        entry["env_vars"] = [name.get("name") if isinstance(name, dict) else name for name in names]
    for key in ("env", "headers"):
        if isinstance(table := entry.get(key), dict):
            entry[key] = {name: _as_hosts_print(value) for name, value in _without_nulls(table).items()}
    return entry | {"oauth": _oauth(entry)}


def _flatten(entry: dict[str, Any]) -> dict[str, Any]:
    match entry.pop("transport", None):
        case str(kind):
            entry = {"type": kind} | entry
        case dict(transport):
            entry = _without_nulls(transport) | entry
    if isinstance(command := entry.get("command"), dict):  # Zed's older form.
        entry = _without_nulls(command) | entry | {"command": command.get("path", command)}
    return entry


def _oauth(entry: dict[str, Any]) -> Any:
    oauth = entry.get("oauth", {})
    if not isinstance(oauth, dict):
        return None if isinstance(oauth, bool) else oauth
    cursors = entry["auth"] if isinstance(entry.get("auth"), dict) else {}
    written = _without_nulls({"scopes": entry.get("scopes")} | cursors | oauth)
    oauth = {_OAUTH_KEYS.get(_letters(key), _letters(key)): value for key, value in written.items()}
    if isinstance(scopes := oauth.get("scopes"), str):
        oauth["scopes"] = scopes.split()
    return oauth or None


def _without_nulls(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if value is not None}


def _letters(word: str) -> str:
    return re.sub(r"[-_\s]", "", word.lower())


def _as_hosts_print(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return str(value).lower() if isinstance(value, bool) else value
