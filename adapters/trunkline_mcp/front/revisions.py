"""Reads what a modern request says of itself, and shapes answers for the revision that asked. No I/O."""

from typing import Any

from trunkline.events.record import Json
from trunkline.interfaces.connection import LOG_LEVELS
from trunkline.text import head
from trunkline.wire import codec, rpc
from trunkline_mcp.protocol import (
    CAPABILITIES_KEY,
    IDENTITY,
    LEGACY,
    LOG_LEVEL_KEY,
    MODERN,
    SERVER_KEY,
    UNSUPPORTED_VERSION,
    VERSION_KEY,
    meta_of,
    with_meta,
)

SUPPORTED = [MODERN, *LEGACY]
CORE_TASKS = "2025-11-25"
"""The one revision that has tasks without an extension."""
GATEWAY_FAILED = -31000
"""Our own code. The range that JSON-RPC reserves belongs to the specification."""

_CACHED = frozenset(
    {
        "server/discover",
        "tools/list",
        "prompts/list",
        "resources/list",
        "resources/templates/list",
        "resources/read",
    }
)
_STRUCTURED_KEY = "trunkline/structuredContent"
_MODERN_FIELDS = ("resultType", "ttlMs", "cacheScope")
_CONTENT_SINCE = {"audio": "2025-03-26", "resource_link": "2025-06-18"}
_ALL_CONTENT_SINCE = max(_CONTENT_SINCE.values())
_OLD_NOT_FOUND, _OLD_URL_NEEDED = -32002, -32042


def is_modern(method: str, params: Json) -> bool:
    meta = meta_of(params)
    return VERSION_KEY in meta or CAPABILITIES_KEY in meta or method == "server/discover"


def check_modern(params: Json) -> None:
    meta = meta_of(params)
    version = meta.get(VERSION_KEY)
    if not isinstance(version, str) or not isinstance(meta.get(CAPABILITIES_KEY), dict):
        advice = f"Put {VERSION_KEY} and {CAPABILITIES_KEY} in params._meta, or send initialize first."
        raise rpc.RpcError(rpc.INVALID_PARAMS, f"The request does not say its protocol revision. {advice}")
    if version != MODERN:
        raise unsupported(version)
    if meta.get(LOG_LEVEL_KEY, LOG_LEVELS[0]) not in LOG_LEVELS:
        raise rpc.RpcError(rpc.INVALID_PARAMS, f"{LOG_LEVEL_KEY} must be one of: {', '.join(LOG_LEVELS)}")


def unsupported(version: str) -> rpc.RpcError:
    text = (
        f"Revision {version[:40]!r} cannot be used here. Use {MODERN}, or send initialize for an older one."
    )
    return rpc.RpcError(UNSUPPORTED_VERSION, text, {"supported": SUPPORTED, "requested": version})


def shape_result(result: Json, method: str, revision: str) -> Json:
    if revision == MODERN:
        is_cached = method in _CACHED and result.get("resultType", "complete") == "complete"
        hints = {"ttlMs": 0, "cacheScope": "private"} if is_cached else {}
        return {
            "resultType": "complete",
            **hints,
            **result,
            "_meta": meta_of(result) | {SERVER_KEY: IDENTITY},
        }
    if "resultType" in result:
        meta = {key: value for key, value in meta_of(result).items() if key != SERVER_KEY}
        result = with_meta({key: it for key, it in result.items() if key not in _MODERN_FIELDS}, meta)
    if method == "tools/list":
        return result | {"tools": list(map(_legacy_tool, result["tools"]))}
    if not isinstance(result.get("structuredContent", {}), dict):
        result = dict(result)
        data = result.pop("structuredContent")
        result["content"] = result.get("content") or [{"type": "text", "text": codec.to_text(data)}]
        if data is not None:
            result["_meta"] = meta_of(result) | {_STRUCTURED_KEY: data}
    return _with_old_content(result, revision) if revision < _ALL_CONTENT_SINCE else result


def shape_error(error: rpc.RpcError, revision: str) -> rpc.RpcError:
    if revision == MODERN and error.code in (_OLD_NOT_FOUND, _OLD_URL_NEEDED):
        code = rpc.INVALID_PARAMS if error.code == _OLD_NOT_FOUND else GATEWAY_FAILED
        return rpc.RpcError(code, error.message, error.data)
    return error


def no_resource(uri: str, revision: str) -> rpc.RpcError:
    error = rpc.RpcError(_OLD_NOT_FOUND, f"No server has the resource {head(uri, 500)!r}", {"uri": uri})
    return shape_error(error, revision)


def listed(tool: Json, *, offers_tasks: bool) -> Json:
    """No tool requires a task of our clients, since the gateway drives it for one that has none.

    The TypeScript SDK refuses a plain call to a `required` tool, and takes a task for an `optional` one.
    """
    if "execution" not in tool:
        return tool
    if not offers_tasks:
        return {key: value for key, value in tool.items() if key != "execution"}
    if isinstance(execution := tool["execution"], dict) and execution.get("taskSupport") == "required":
        return tool | {"execution": execution | {"taskSupport": "optional"}}
    return tool


def _legacy_tool(tool: Json) -> Json:
    """Before 2026-07-28 a structured result was always an object."""
    schema = tool.get("outputSchema")
    if schema is None or (isinstance(schema, dict) and schema.get("type") == "object"):
        return tool
    return {key: value for key, value in tool.items() if key != "outputSchema"}


def _with_old_content(result: Json, revision: str) -> Json:
    def older(block: Any) -> Any:
        kind = block.get("type") if isinstance(block, dict) else None
        if not isinstance(kind, str) or _CONTENT_SINCE.get(kind, "") <= revision:
            return block
        return {"type": "text", "text": f"[{kind}: {block.get('uri') or block.get('mimeType')}]"}

    if isinstance(content := result.get("content"), list):
        return result | {"content": list(map(older, content))}
    if isinstance(messages := result.get("messages"), list) and all(isinstance(it, dict) for it in messages):
        return result | {"messages": [it | {"content": older(it.get("content"))} for it in messages]}
    return result
