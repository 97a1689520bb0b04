"""Gives each engine one script, written in the openseek simulator's form.

`OWN` is a call of the engine's own that asks. A stand-in runs nothing: its result is the answer that it got.
"""

import shlex
import sys
from pathlib import Path

from tests.support.world import SERVER, builtin

OWN = {"own": True}
_OPTIONS = [
    {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
]


def _each_step(script, rewrite):
    return {phrase: [new for step in steps for new in rewrite(step)] for phrase, steps in script.items()}


def openseek(world, model, script):
    own = builtin("mbtx", source="touch made", escalated=True)
    return world.simulator(_each_step(script, lambda step: [own if step is OWN else step]))


def symphony(world, model, script):
    def rewrite(step):
        if step is OWN:
            return [builtin("bash", command="touch made")]
        calls = [builtin(f"mcp__hub__{it['mcp']}", **it["arguments"]) for it in step.get("tool_calls", ())]
        return [step | (calls[0] if calls else {})]

    model.script = _each_step(script, rewrite)
    return ["--engine", "symphony"]


def acp(world, model, script):
    def rewrite(step):
        if step is OWN:
            call = {"toolCallId": "own", "title": "touch made", "kind": "execute"}
            yield {"request": "session/request_permission", "params": {"toolCall": call, "options": _OPTIONS}}
            yield {
                "update": {"sessionUpdate": "tool_call_update", "toolCallId": "own", "status": "completed"}
            }
        if "reasoning" in step:
            thought = {"type": "text", "text": step["reasoning"]}
            yield {"update": {"sessionUpdate": "agent_thought_chunk", "content": thought}}
        yield from ({"say": piece} for piece in step.get("text", ()))
        yield from ({"hub": it["mcp"], "arguments": it["arguments"]} for it in step.get("tool_calls", ()))

    agent = Path(SERVER).with_name("acp_agent.py")
    command = [
        sys.executable,
        "-IS",
        agent,
        world.write_json("script.json", {"prompts": _each_step(script, rewrite)}),
    ]
    return ["--engine", "acp", "--engine-command", shlex.join(map(str, command))]


def events(world, model, script):
    def rewrite(step):
        if step is OWN:
            call = {"toolCallId": "own", "toolName": "sh"}
            ask = {"type": "permission_request", "requestId": "q", "toolCallId": "own", "title": "Run it?"}
            yield {"raw": [{"type": "tool_start", **call}], "ask": ask | {"options": _OPTIONS}}
            yield {"raw": [{"type": "tool_end", **call, "isError": False}]}
        elif "reasoning" in step:
            yield step | {"raw": [{"type": "reasoning_delta", "delta": step["reasoning"]}]}
        else:
            yield step

    return world.events_engine(_each_step(script, rewrite))


ENGINES = {"openseek": openseek, "symphony": symphony, "acp": acp, "events": events}
