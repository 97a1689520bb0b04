"""Puts the scripted agent, or a second gateway, behind the ACP engine."""

import shlex
import sys
from pathlib import Path

from tests.support.driver import Driver
from tests.support.world import SERVER, TRUNKLINE, read_lines
from trunkline_acp.engine.engine import AcpEngine

YES_OR_NO = [
    {"optionId": "yes", "name": "Yes", "kind": "allow_once"},
    {"optionId": "no", "name": "No", "kind": "reject_once"},
]


def behind(*command):
    return ["--engine", "acp", "--engine-command", shlex.join(command)]


def _command(world, script):
    agent = Path(SERVER).with_name("acp_agent.py")
    return [sys.executable, "-IS", str(agent), world.write_json("agent.json", script)]


def agent(world, prompts, script=None):
    return behind(*_command(world, {"prompts": prompts, **(script or {})}))


def gateway(*flags):
    return behind(TRUNKLINE, "acp", *flags)


def driver(world, prompts, script=None):
    return Driver(world, AcpEngine, _command(world, {"prompts": prompts, **(script or {})}))


def can(**capabilities):
    return {"initialize": {"agentCapabilities": capabilities}}


def update(kind, /, **fields):
    return {"update": {"sessionUpdate": kind, **fields}}


def call(call_id, title, **fields):
    return update("tool_call", toolCallId=call_id, title=title, **fields)


def change(call_id, **fields):
    return update("tool_call_update", toolCallId=call_id, **fields)


def ask(call_id, options=YES_OR_NO, **fields):
    params = {"toolCall": {"toolCallId": call_id, **fields}, "options": options}
    return {"request": "session/request_permission", "params": params}


def text(words):
    return [{"type": "content", "content": {"type": "text", "text": words}}]


def sent(world, method):
    """The params of what the agent got under this method. With None, the answers to its requests."""
    messages = [it for it in read_lines(world.project / "agent.log") if it.get("method") == method]
    return [it.get("params", it.get("result", it.get("error"))) for it in messages]


def only(events, variant):
    [event] = [it for it in events if it["type"] == variant]
    return event
