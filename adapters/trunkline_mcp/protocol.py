"""The MCP facts that both directions share."""

from msgspec import Struct

from trunkline import __version__
from trunkline.events.record import Json
from trunkline.interfaces.connection import LOG_LEVELS
from trunkline.wire import rpc

MODERN = "2026-07-28"
"""The stateless revision. Each request says what a handshake used to."""
LEGACY = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
IDENTITY = {"name": "trunkline", "version": __version__}
CAPABILITY = "trunkline"
CHANGING_LISTS = ("tools", "prompts", "resources")

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
CLIENT_KEY = "io.modelcontextprotocol/clientInfo"
SERVER_KEY = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
RELATED_TASK_KEY = "io.modelcontextprotocol/related-task"
TASKS_EXTENSION = "io.modelcontextprotocol/tasks"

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


def related_to(task_id: str | None, holder: Json) -> Json:
    """Marks a message as that task's. A server's own mark goes: its handle is not for a client to have."""
    meta = {key: it for key, it in meta_of(holder).items() if key != RELATED_TASK_KEY}
    mark = {RELATED_TASK_KEY: {"taskId": task_id}} if task_id else {}
    return with_meta(holder, meta | mark)


def remove_our_keys(holder: object) -> None:
    """An ordinary server must not be able to state a verdict in our name."""
    if isinstance(holder, dict) and isinstance(meta := holder.get("_meta"), dict):
        for key in [key for key in meta if key.startswith(_OUR_KEYS)]:
            del meta[key]


def is_loud(message: Json, threshold: str | None) -> bool:
    """Whether a log message is at `threshold` or above it."""
    return threshold is None or message.get("level") not in LOG_LEVELS[: LOG_LEVELS.index(threshold)]


def revisions_in(words: str) -> list[str]:
    """The legacy ones, newest first."""
    return [revision for revision in LEGACY if revision in words]


def as_response(reply: rpc.Reply) -> Json:
    """The answer to a question, in the form in which the hub carries it."""
    if isinstance(reply, rpc.Result):
        return {"result": reply.value}
    error = reply if isinstance(reply, rpc.RpcError) else rpc.RpcError(rpc.INTERNAL_ERROR, str(reply))
    return {"error": error.to_wire()}


def as_error(error: Json) -> rpc.RpcError:
    return rpc.RpcError(error["code"], error["message"], error.get("data"))


class ClientIdentity(Struct, eq=False):
    """One conversation, or one request where nothing ties requests together."""

    program: tuple[str | None, str] | None = None
    """The name of its token, and its own `clientInfo`."""
    has_left: bool = False
    """It makes no more requests, so the next client that is the same program counts as its return."""


def program_in(client_info: object) -> str | None:
    name = client_info.get("name") if isinstance(client_info, dict) else None
    return name if isinstance(name, str) else None
