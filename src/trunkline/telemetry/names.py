"""Names that are safe to export: they hold no argument, and a client cannot make up new ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trunkline.events.union import ToolStart

_METHODS = {
    *("initialize", "ping", "server/discover", "logging/setLevel", "subscriptions/listen"),
    *("tools/list", "tools/call", "prompts/list", "prompts/get", "completion/complete"),
    *(f"resources/{it}" for it in ("list", "templates/list", "read", "subscribe", "unsubscribe")),
    *(f"tasks/{it}" for it in ("get", "list", "result", "update", "cancel")),
}


def known_method(method: str | None) -> str:
    return method if method in _METHODS else "_OTHER"


def own_tool_name(start: ToolStart) -> str:
    """Some engines give a title as the name, and that may hold arguments."""
    return start.tool_name if start.tool_name.isidentifier() else start.kind or "other"
