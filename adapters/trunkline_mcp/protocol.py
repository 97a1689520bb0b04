"""The MCP facts that both directions share."""

from trunkline import __version__
from trunkline.events.record import Json
from trunkline.wire import rpc

MODERN = "2026-07-28"
"""The stateless revision. Each request says what a handshake used to."""
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
IDENTITY = {"name": "trunkline", "version": __version__}
CAPABILITY = "trunkline"
CHANGING_LISTS = ("tools", "prompts", "resources")
LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"

HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022

_OUR_KEYS = "trunkline/"


def meta_of(holder: Json) -> Json:
    meta = holder.get("_meta")
    return meta if isinstance(meta, dict) else {}


def with_meta(holder: Json, meta: Json) -> Json:
    """A copy whose `_meta` is replaced, or left out if it would be empty."""
    copy = {**holder, "_meta": meta}
    if not meta:
        del copy["_meta"]
    return copy


def is_gateway(capabilities: Json) -> bool:
    experimental = capabilities.get("experimental")
    return CAPABILITY in capabilities or (isinstance(experimental, dict) and CAPABILITY in experimental)


def remove_our_keys(holder: object) -> None:
    """An ordinary server must not be able to state a verdict in our name."""
    if isinstance(holder, dict) and isinstance(meta := holder.get("_meta"), dict):
        for key in [key for key in meta if key.startswith(_OUR_KEYS)]:
            del meta[key]


def is_loud(message: Json, threshold: str | None) -> bool:
    """Whether a log message is at `threshold` or above it."""
    return threshold is None or message.get("level") not in LOG_LEVELS[: LOG_LEVELS.index(threshold)]


def as_response(reply: rpc.Reply) -> Json:
    """The answer to a question, in the form in which the hub carries it."""
    if isinstance(reply, rpc.Result):
        return {"result": reply.value}
    error = reply if isinstance(reply, rpc.RpcError) else rpc.RpcError(rpc.INTERNAL_ERROR, str(reply))
    return {"error": error.to_wire()}


def as_error(error: Json) -> rpc.RpcError:
    return rpc.RpcError(error["code"], error["message"], error.get("data"))
