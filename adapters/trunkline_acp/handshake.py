"""`initialize`: what the editor can do, and what it is told. Imports little, since the editor is waiting."""

import sys
from dataclasses import dataclass
from typing import Any

from trunkline import __version__
from trunkline.wire import rpc

KEY_METHOD = "engine-key"
GATEWAY = "trunkline"
"""In the `_meta` of its capabilities, says that a peer is a gateway."""

_CAPABILITIES = {
    "loadSession": True,
    "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
    "mcpCapabilities": {"http": True, "sse": True},
    "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}, "systemPrompt": {}},
    "_meta": {GATEWAY: {}},
}


@dataclass(frozen=True)
class Abilities:
    notices: bool = False
    compaction: bool = False
    subagents: bool = False
    forms: bool = False
    switches: bool = False
    terminal_cards: bool = False
    terminal_login: bool = False
    zeds_terminal_login: bool = False
    reads_files: bool = False
    writes_files: bool = False
    runs_commands: bool = False
    is_gateway: bool = False


def advertises(found: object, *path: str) -> bool:
    for key in path:
        found = found.get(key) if isinstance(found, dict) else None
    return found is True or isinstance(found, dict)


def read_abilities(params: dict[str, Any]) -> Abilities:
    def has(*path: str) -> bool:
        return advertises(params, "clientCapabilities", *path)

    if type(params.get("protocolVersion")) is not int:
        raise rpc.RpcError(rpc.INVALID_PARAMS, "initialize needs a whole number as protocolVersion. Send 1.")
    return Abilities(
        notices=has("session", "notices"),
        compaction=has("session", "compaction"),
        subagents=has("subagents"),
        forms=has("elicitation", "form"),
        switches=has("session", "configOptions", "boolean"),
        terminal_cards=has("_meta", "terminal_output") and not has("_meta", GATEWAY),
        terminal_login=has("auth", "terminal"),
        zeds_terminal_login=has("_meta", "terminal-auth"),
        reads_files=has("fs", "readTextFile"),
        writes_files=has("fs", "writeTextFile"),
        runs_commands=has("terminal"),
        is_gateway=has("_meta", GATEWAY),
    )


def greeting(abilities: Abilities) -> dict[str, Any]:
    return {
        "protocolVersion": 1,
        "agentCapabilities": _CAPABILITIES,
        "authMethods": [_key_method(abilities)],
        "agentInfo": {"name": "trunkline", "title": "Trunkline", "version": __version__},
        "_meta": {"steering": {"supported": True}},
    }


def _key_method(abilities: Abilities) -> dict[str, Any]:
    method = {
        "id": KEY_METHOD,
        "name": "Enter an API key",
        "description": "Save a key for the engine's model.",
    }
    if abilities.terminal_login:
        return method | {"type": "terminal", "args": ["--login"]}
    if abilities.zeds_terminal_login:
        arguments = ["-m", "trunkline", *sys.argv[1:], "--login"]
        return method | {
            "_meta": {
                "terminal-auth": {"label": method["name"], "command": sys.executable, "args": arguments}
            }
        }
    cure = "Run this agent's command in a terminal with --login added, or put the key in its environment."
    return method | {"name": "Check for an API key", "description": cure}
