"""Reads either side's capabilities. It is apart from `protocol`, which the handshake must not wait for."""

from typing import Any

from trunkline import __version__

GATEWAY = "trunkline"
"""In the `_meta` of its capabilities, says that a peer is a gateway."""
ZEDS_LOGIN = "terminal-auth"
"""In `_meta`: Zed's logins in a terminal, from before ACP had them."""

_DECIDE_LOGINS = (
    ("auth", "terminal"),
    ("auth", "_meta", "gateway"),
    ("_meta", ZEDS_LOGIN),
    ("elicitation", "url"),
)


def greeting(capabilities: dict[str, Any]) -> dict[str, Any]:
    """The params of our `initialize`."""
    info = {"name": "trunkline", "title": "Trunkline", "version": __version__}
    return {"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": info}


def login_audience(capabilities: object) -> str:
    """The same for all clients to which an agent offers the same ways to log in."""
    return "".join("y" if advertises(capabilities, *it) else "n" for it in _DECIDE_LOGINS)


def advertises(found: object, *path: str) -> bool:
    found = _at(found, path)
    return found is True or isinstance(found, dict)


def is_extension(method: str) -> bool:
    return method.startswith("_")


def others_meta(found: object, *path: str) -> dict[str, object]:
    """The `_meta` at that place, less the keys that only a gateway may speak for."""
    meta = _at(found, (*path, "_meta"))
    keys = meta if isinstance(meta, dict) else {}
    return {key: it for key, it in keys.items() if key.partition("/")[0] != GATEWAY}


def _at(found: object, path: tuple[str, ...]) -> object:
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found
