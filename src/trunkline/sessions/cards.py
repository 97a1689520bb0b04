"""The events that show a hub call. No I/O."""

import os

from trunkline.events import union as ev
from trunkline.events.parts import Location, PermissionOption
from trunkline.events.record import Json
from trunkline.hub.call import Call
from trunkline.hub.outcome import Outcome
from trunkline.wire import codec

_PATH_ARGUMENTS = ("path", "file_path", "source", "destination")


def start(call: Call, parent: str | None) -> ev.ToolStart:
    # A relative path is left alone: only the server knows where it starts from.
    paths = [call.arguments.get(key) for key in _PATH_ARGUMENTS]
    locations = [Location(path=path) for path in paths if isinstance(path, str) and os.path.isabs(path)]
    return ev.ToolStart(
        tool_call_id=call.id,
        tool_name=call.name,
        args=call.arguments,
        kind="read" if call.route and call.route.hints("readOnlyHint") else "other",
        locations=locations or None,
        server=call.route.member.name if call.route else None,
        parent_tool_call_id=parent,
    )


def permission(call: Call, request_id: str, options: list[PermissionOption]) -> ev.PermissionRequest:
    request = ev.PermissionRequest(
        request_id=request_id,
        tool_call_id=call.id,
        title=f"Allow {call.name}?",
        detail=codec.to_text(call.arguments),
        options=options,
    )
    if call.repeats:
        request.title, request.repeats = f"Run {call.name} again? It may have run already.", call.repeats
    return request


def progress(call: Call, report: Json, elapsed: float) -> ev.ToolProgress:
    event = ev.ToolProgress(tool_call_id=call.id, tool_name=call.name, elapsed_time_seconds=int(elapsed))
    if isinstance(message := report.get("message"), str) and message:
        event.output, event.total_lines = message, message.count("\n") + 1
        event.total_bytes = len(message.encode(errors="replace"))
    return event


def end(call_id: str, tool: str, outcome: Outcome) -> ev.ToolEnd:
    content = outcome.result.get("content")
    data = outcome.result.get("structuredContent")
    return ev.ToolEnd(
        tool_call_id=call_id,
        tool_name=tool,
        is_error=outcome.is_error,
        output=[_text_or_image(block) for block in content] if isinstance(content, list) else None,
        structured=None if data is None else {"type": "mcp", "structuredContent": data},
        error_code=outcome.error_code,
        delivered=outcome.failure.delivered if outcome.failure else None,
        failure=outcome.failure,
        resent=outcome.resent or None,
        gate=outcome.gate,
    )


def _text_or_image(block: object) -> Json:
    match block:
        case {"type": "image", "data": str(data), "mimeType": str(mime_type)}:
            return {"type": "image", "data": data, "mimeType": mime_type}
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return {"type": "text", "text": text}
        case {"uri": str(uri)} | {"resource": {"uri": str(uri)}}:
            return {"type": "text", "text": f"[resource {uri}]"}
        case {"type": str(kind)}:
            return {"type": "text", "text": f"[{kind} content]"}
    return {"type": "text", "text": codec.to_text(block)}
