"""The MCP facts that both directions share."""

from trunkline import __version__
from trunkline.events.record import Json

REVISIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
IDENTITY = {"name": "trunkline", "version": __version__}
CAPABILITY = "trunkline"
_OUR_KEYS = "trunkline/"


def is_gateway(capabilities: Json) -> bool:
    experimental = capabilities.get("experimental")
    return CAPABILITY in capabilities or (isinstance(experimental, dict) and CAPABILITY in experimental)


def remove_our_keys(holder: object) -> None:
    """An ordinary server must not be able to state a verdict in our name."""
    if isinstance(holder, dict) and isinstance(meta := holder.get("_meta"), dict):
        for key in [key for key in meta if key.startswith(_OUR_KEYS)]:
            del meta[key]
