"""Writes the model's answer, in each of the four APIs."""

import json
import uuid
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tests.support.model.requests import Tool


class Call(NamedTuple):
    id: str
    tool: Tool
    raw: str

    @property
    def halves(self):
        middle = len(self.raw) // 2
        return self.raw[:middle], self.raw[middle:]


class Turn(NamedTuple):
    """A step, with its calls bound to the tools of one request."""

    model: str
    reasoning: list[str]
    text: list[str]
    calls: list[Call]
    usage: Sequence[int] | None


class _Reply(NamedTuple):
    """A stream in three parts, and the same answer as one body."""

    opening: list[dict]
    chunks: list[dict]
    closing: list[dict | str]
    whole: Callable[[], dict]


def fresh_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:16]}"


def _usage(turn, key, *names):
    """``names`` are the API's words for the input tokens, the output tokens and their sum."""
    return {key: dict(zip(names, (*turn.usage, sum(turn.usage)), strict=True))} if turn.usage else {}


def _chat_completions(turn):
    base = {"id": "chatcmpl-scripted", "object": "chat.completion.chunk", "created": 0, "model": turn.model}
    reason = "tool_calls" if turn.calls else "stop"
    usage = _usage(turn, "usage", "prompt_tokens", "completion_tokens", "total_tokens")

    def chunk(delta, finish_reason=None):
        return {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    def spelled(call, arguments):
        return {
            "id": call.id,
            "type": "function",
            "function": {"name": call.tool.name, "arguments": arguments},
        }

    def whole():
        calls = {"tool_calls": [spelled(call, call.raw) for call in turn.calls]} if turn.calls else {}
        message = {"role": "assistant", "content": "".join(turn.text), **calls}
        choice = {"index": 0, "message": message, "finish_reason": reason}
        return {**base, "object": "chat.completion", "choices": [choice], **usage}

    deltas = [{"reasoning_content": piece} for piece in turn.reasoning]
    deltas += [{"content": piece} for piece in turn.text]
    for index, call in enumerate(turn.calls):
        deltas.append({"tool_calls": [{"index": index, **spelled(call, "")}]})
        deltas += [
            {"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in call.halves
        ]
    counts = [{**base, "choices": [], **usage}] if usage else []
    closing = [chunk({}, reason), *counts, "[DONE]"]
    return _Reply([chunk({"role": "assistant"})], [chunk(delta) for delta in deltas], closing, whole)


def _anthropic_messages(turn):
    message = {"id": fresh_id("msg"), "type": "message", "role": "assistant", "model": turn.model}
    stop = {"stop_reason": "tool_use" if turn.calls else "end_turn", "stop_sequence": None}
    tokens_in, tokens_out = turn.usage or (0, 0)  # Clients cannot do without these.
    usage = {"input_tokens": tokens_in, "output_tokens": tokens_out}

    def tool_use(call, arguments):
        return {"type": "tool_use", "id": call.id, "name": call.tool.name, "input": arguments}

    def whole():
        text = [{"type": "text", "text": "".join(turn.text)}] if turn.text else []
        calls = [tool_use(call, json.loads(call.raw)) for call in turn.calls]
        return {**message, "content": text + calls, **stop, "usage": usage}

    blocks = []
    if turn.reasoning:
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in turn.reasoning]
        deltas.append({"type": "signature_delta", "signature": "scripted"})
        blocks.append(({"type": "thinking", "thinking": ""}, deltas))
    if turn.text:
        blocks.append(
            ({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in turn.text])
        )
    for call in turn.calls:
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in call.halves]
        blocks.append((tool_use(call, {}), deltas))

    chunks = []
    for index, (block, deltas) in enumerate(blocks):
        chunks.append({"type": "content_block_start", "index": index, "content_block": block})
        chunks += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        chunks.append({"type": "content_block_stop", "index": index})
    start = {
        "type": "message_start",
        "message": {**message, "content": [], "usage": {**usage, "output_tokens": 0}},
    }
    end = {"type": "message_delta", "delta": stop, "usage": usage}
    return _Reply([start], chunks, [end, {"type": "message_stop"}], whole)


def _responses_call(call):
    item = {"id": fresh_id("fc"), "call_id": call.id, "status": "completed"}
    if call.tool.kind == "tool_search":
        return {**item, "type": "tool_search_call", "execution": "client", "arguments": json.loads(call.raw)}
    item["name"] = call.tool.name
    if call.tool.namespace:
        item["namespace"] = call.tool.namespace
    if call.tool.kind == "custom":
        return {**item, "type": "custom_tool_call", "input": call.raw}
    return {**item, "type": "function_call", "arguments": call.raw}


def _responses(turn):
    items = []
    chunks = []

    def add(item, blank, deltas=()):
        place = {"output_index": len(items)}
        chunks.append({"type": "response.output_item.added", **place, "item": {**item, **blank}})
        chunks.extend({**delta, **place, "item_id": item["id"]} for delta in deltas)
        chunks.append({"type": "response.output_item.done", **place, "item": item})
        items.append(item)

    if turn.reasoning:
        summary = [{"type": "summary_text", "text": "".join(turn.reasoning)}]
        delta = {"type": "response.reasoning_summary_text.delta", "summary_index": 0}
        item = {"type": "reasoning", "id": fresh_id("rs"), "summary": summary}
        add(item, {"summary": []}, [{**delta, "delta": piece} for piece in turn.reasoning])
    if turn.text:
        content = [{"type": "output_text", "text": "".join(turn.text), "annotations": []}]
        delta = {"type": "response.output_text.delta", "content_index": 0}
        item = {"type": "message", "id": fresh_id("msg"), "role": "assistant", "content": content}
        add(item, {"content": []}, [{**delta, "delta": piece} for piece in turn.text])
    for call in turn.calls:
        add(_responses_call(call), {})

    base = {"id": fresh_id("resp"), "object": "response", "created_at": 0, "model": turn.model}
    usage = _usage(turn, "usage", "input_tokens", "output_tokens", "total_tokens")
    response = {**base, "status": "completed", "output": items, **usage}
    start = {"type": "response.created", "response": {**base, "status": "in_progress", "output": []}}
    return _Reply([start], chunks, [{"type": "response.completed", "response": response}], lambda: response)


def _generate_content(turn):
    usage = _usage(turn, "usageMetadata", "promptTokenCount", "candidatesTokenCount", "totalTokenCount")

    def candidate(parts, **more):
        return {"candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, **more}]}

    def last(parts):
        return {**candidate(parts, finishReason="STOP"), **usage}

    parts = [{"text": piece, "thought": True} for piece in turn.reasoning]
    parts += [{"text": piece} for piece in turn.text]
    parts += [
        {"functionCall": {"id": it.id, "name": it.tool.name, "args": json.loads(it.raw)}} for it in turn.calls
    ]
    return _Reply([], [candidate([part]) for part in parts], [last([{"text": ""}])], lambda: last(parts))


def route(path, request):
    """The API that a path belongs to, and whether the answer is a stream."""
    if path == "/v1/chat/completions":
        return _chat_completions, request.get("stream") is not False
    if path == "/v1/messages":
        return _anthropic_messages, bool(request.get("stream"))
    if path == "/v1/responses":
        return _responses, bool(request.get("stream"))
    if path.endswith((":generateContent", ":streamGenerateContent")):
        return _generate_content, path.endswith(":streamGenerateContent")
    return None
