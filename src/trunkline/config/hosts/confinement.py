"""The keys with which a host confines a server in a way that Trunkline cannot."""

from collections.abc import Mapping
from typing import Any

# Each key, the values that ask for nothing, and what the host does for any other.
_CONFINING: tuple[tuple[str, tuple[Any, ...], str], ...] = (
    ("sandboxEnabled", (False,), "runs it in a sandbox"),
    ("sandbox", (False, {}), "runs it in a sandbox"),
    ("experimental_environment", ("local",), "runs it in another environment"),
    ("environment_id", ("local",), "runs it in another environment"),
)


def confinement(entry: Mapping[str, Any]) -> str | None:
    """Why only its host may start this entry, such as "its host runs it in a sandbox (sandboxEnabled)"."""
    if entry.get("sandboxEnabled") is False:
        entry = {**entry, "sandbox": None}  # Its limits are then not in use.
    for key, harmless, effect in _CONFINING:
        if entry.get(key) not in (None, *harmless):
            return f"its host {effect} ({key})"
    return None
