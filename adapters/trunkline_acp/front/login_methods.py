"""The ways to log in that an editor is offered. The handshake waits for it. No I/O."""

import os
import sys
from typing import Any

from trunkline_acp.capabilities import ZEDS_LOGIN, advertises

_Json = dict[str, Any]

KEY_METHOD = "engine-key"
_NEEDED_TO_START = ("PATH", "TRUNKLINE_HOME")


def agents_methods(found: object) -> list[_Json]:
    """An agent's `authMethods`, in a handshake or an error's data.

    An editor would add a terminal method's arguments to our command, or leave out the variables of the
    engine's settings. So each such method becomes a command of ours, which runs the agent's.
    """
    methods = found.get("authMethods") if isinstance(found, dict) else None
    return [
        _through_gateway(it)
        for it in (methods if isinstance(methods, list) else ())
        if isinstance(it, dict) and isinstance(it.get("id"), str) and isinstance(it.get("name"), str)
    ]


def own_method(editors: _Json, *, is_for_agent: bool) -> _Json:
    """For an engine that takes a key, or an agent that has yet to name its methods."""
    method = {
        "id": KEY_METHOD,
        "name": "Enter an API key",
        "description": "Save a key for the engine's model.",
    }
    if is_for_agent:
        method |= {"name": "Log in", "description": "Choose one of the agent's own ways to log in."}
    if advertises(editors, "auth", "terminal"):
        return method | {"type": "terminal", "args": ["--login"]}
    if advertises(editors, "_meta", ZEDS_LOGIN):
        return method | {"_meta": {ZEDS_LOGIN: {"label": method["name"], **_own_command(["--login"])}}}
    cure = "Run this agent's command in a terminal with --login added, or put the key in its environment."
    return method | {
        "name": "Check for a login" if is_for_agent else "Check for an API key",
        "description": cure,
    }


def _through_gateway(method: _Json) -> _Json:
    args = [f"--login-method={method['id']}"]
    if method.get("type") == "terminal":
        method = method | {"args": args}
    if not isinstance(meta := method.get("_meta"), dict):
        return method
    if meta.get("type") == "terminal":  # Qwen Code's spelling, from before ACP had one.
        meta = meta | {"args": args}
    if isinstance(zeds := meta.get(ZEDS_LOGIN), dict):
        meta = meta | {ZEDS_LOGIN: zeds | _own_command(args)}
    return method | {"_meta": meta}


def _own_command(args: list[str]) -> _Json:
    """Zed runs it in a terminal that has none of the entry's variables."""
    return {
        "command": sys.executable,
        "args": ["-P", "-m", "trunkline", *sys.argv[1:], *args],
        "env": {name: os.environ[name] for name in _NEEDED_TO_START if name in os.environ},
    }
