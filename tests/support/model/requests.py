"""Reads a request to the model, in any of the four APIs."""

import json
from typing import NamedTuple


class Tool(NamedTuple):
    name: str
    kind: str = "function"
    namespace: str | None = None
    definition: dict | None = None

    @property
    def full_name(self):
        return f"{self.namespace}__{self.name}" if self.namespace else self.name


def is_aside(request):
    """Whether it offers no tools or, as Codex's request for a title does, wants an answer in a schema."""
    return (
        not any(tools_of(request)) or request.get("text", {}).get("format", {}).get("type") == "json_schema"
    )


def said_by(role, request):
    """The text of each message in this role, oldest first."""
    if role == "tool":
        return _tool_results(request)
    return [_text(_parts(message)) for message in _messages(request) if message.get("role") == role]


def _tool_results(request):
    results = []
    for message in _messages(request):
        if message.get("role") == "tool":
            results.append(_text(message.get("content")))
        elif message.get("type") in ("function_call_output", "custom_tool_call_output"):
            results.append(_text(message["output"]))
        for part in _parts(message):
            if part.get("type") == "tool_result":
                results.append(_text(part.get("content")))
            elif "functionResponse" in part:
                fields = part["functionResponse"]["response"].values()
                results.append(" ".join(it if isinstance(it, str) else json.dumps(it) for it in fields))
    return results


def _messages(request):
    messages = request.get("messages") or request.get("input") or request.get("contents") or []
    return [{"role": "user", "content": messages}] if isinstance(messages, str) else messages


def _parts(message):
    content = message.get("content") or message.get("parts") or []
    return [{"text": content}] if isinstance(content, str) else content


def _text(content):
    return content if isinstance(content, str) else " ".join(part.get("text", "") for part in content or [])


def tools_of(request):
    """In Responses, the tools that a search has found are among the input items."""
    for holder in (request, *_messages(request)):
        yield from _declared(holder.get("tools") or [])


def _declared(entries, namespace=None):
    for entry in entries:
        kind = entry.get("type", "function")
        if "functionDeclarations" in entry:
            yield from _declared(entry["functionDeclarations"])
        elif kind == "namespace":
            yield from _declared(entry["tools"], entry["name"])
        elif name := entry.get("function", entry).get("name", entry.get("type")):
            yield Tool(name, kind, namespace, entry.get("function", entry))
