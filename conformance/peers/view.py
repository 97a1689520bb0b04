"""What an editor ends up with after some messages, and where two such views differ."""

import json
import re

# What differs between any two launches of one agent.
_VOLATILE_KEYS = ("sessionId", "pid", "durationMs", "updatedAt")
_VOLATILE_TEXT = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(msg|prt|rs|ses)_\w+|(?<=PGID: )\d+|(?<=plans/)[\w-]+"
    r"|(?<=with ID: )\w+|(?<=tasks/)\w+|(?<=backgroundTaskId\": \")\w+|\b(direct|behind)(?=[/-])"
)
_RESET = "\x1bc"


def steady(value):
    def without_volatile(fields):
        return {key: "some" if key in _VOLATILE_KEYS else it for key, it in fields.items()}

    return json.loads(_VOLATILE_TEXT.sub("X", json.dumps(value)), object_hook=without_volatile)


def updates_in(messages):
    return [it["params"]["update"] for it in messages if it.get("method") == "session/update"]


def conversation(messages):
    """The passages, cards, notices and permission requests, and the last answer."""
    passages, cards, asks, answer = [], {}, [], None
    for message in messages:
        match message:
            case {"method": "session/request_permission", "params": {"toolCall": call} as params}:
                asks.append(_with_always_apart(params))
                _redraw(cards[call["toolCallId"]], call)
                if message["is_allowed"]:  # Zed does this itself.
                    cards[call["toolCallId"]]["status"] = "in_progress"
            case {"params": {"update": {"sessionUpdate": "tool_call", "toolCallId": call_id} as update}}:
                _redraw(cards.setdefault(call_id, {}), update)
            case {"params": {"update": {"sessionUpdate": "tool_call_update"} as update}}:
                _redraw(cards[update["toolCallId"]], update)
            case {"params": {"update": {"content": {"text": text}} as chunk}}:
                passage = {key: it for key, it in chunk.items() if key != "content"}
                if not passages or passages[-1] | {"text": ""} != passage | {"text": ""}:
                    passages.append(passage | {"text": ""})
                passages[-1]["text"] += text
            case {"result": result}:
                answer = result
    notices = [it for it in cards.values() if "trunkline/notice" in it["_meta"]]
    return {
        "passages": [it for it in passages if not it["text"].startswith("Warning: ")],
        "warnings": [it["text"] for it in passages if it["text"].startswith("Warning: ")],
        "cards": [it for it in cards.values() if it not in notices],
        "notices": [it["title"] for it in notices],
        "asks": asks,
        "answer": answer,
    }


def _with_always_apart(ask):
    """So that the other options of a command or an edit are still compared."""
    if ask["toolCall"].get("kind") in ("switch_mode", "read"):
        return ask
    always = [it for it in ask["options"] if it["kind"] == "allow_always"]
    return ask | {"options": [it for it in ask["options"] if it not in always], "always": always}


def _redraw(card, fields):
    meta, screen = card.get("_meta", {}) | (fields.get("_meta") or {}), card.get("screen", "")
    screen += meta.pop("terminal_output", {}).get("data", "")
    card |= {key: it for key, it in fields.items() if it is not None and key != "sessionUpdate"}
    card |= {"_meta": meta, "screen": screen.rpartition(_RESET)[2]}


def settings(messages):
    """The pickers, commands, title and usage, as the latest word on each has left them."""
    state = {}
    for message in messages:
        match message:
            case {"result": {"configOptions": list(options)}}:
                state["config_option_update"] = {"configOptions": options}
            case {"params": {"update": {"sessionUpdate": kind} as update}}:
                if not kind.endswith("_chunk") and not kind.startswith("tool_call"):
                    earlier = state.get(kind, {}) if kind == "session_info_update" else {}
                    state[kind] = earlier | {key: it for key, it in update.items() if key != "sessionUpdate"}
    return state


def differing(direct, behind, path=""):
    """Yields the path and the two values of each difference. An empty value is the same as none."""
    direct, behind = _by_key(direct), _by_key(behind)
    if isinstance(direct, dict) and isinstance(behind, dict):
        for key in direct | behind:
            yield from differing(direct.get(key), behind.get(key), f"{path}.{key}".removeprefix("."))
    elif direct != behind and (direct or behind):
        yield path, direct, behind


def _by_key(value):
    if not isinstance(value, list):
        return value
    if all(isinstance(it, dict) and "toolCallId" not in it for it in value):
        for key in ("id", "name"):
            if len({it.get(key) for it in value} - {None}) == len(value):
                return {it[key]: it for it in value}
    return dict(enumerate(value))
