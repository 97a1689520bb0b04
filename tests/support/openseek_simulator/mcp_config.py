"""The file named by `--mcp-config`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from .jsonl import loads


@dataclass(frozen=True)
class ServerConfig:
    transport: str
    # The command, or the URL.
    target: str
    args: list[str]
    env: dict[str, str]


def load_mcp_config(path: str, expand: bool) -> dict[str, ServerConfig]:
    """Raise OSError for an unreadable file, and ValueError if any one entry is bad."""
    match loads(Path(path).read_bytes()):
        case {"mcpServers": dict(servers)}:
            return {name: _parse_server(name, entry, expand) for name, entry in servers.items()}
    raise ValueError('expected an "mcpServers" object')


def _parse_server(name: str, entry: object, expand: bool) -> ServerConfig:
    def string(value: object) -> str:
        if not isinstance(value, str):
            raise ValueError(f"server {name}: expected a string")
        return re.sub(r"\$\{([^}]*)\}", _variable, value) if expand else value

    if not isinstance(entry, dict) or ("command" in entry) == ("url" in entry):
        raise ValueError(f'server {name}: expected either "command" or "url"')
    transport, target, table = ("http", "url", "headers") if "url" in entry else ("stdio", "command", "env")
    args, pairs = entry.get("args", []), entry.get(table, {})
    if not isinstance(args, list) or not isinstance(pairs, dict):
        raise ValueError(f'server {name}: "args" must be an array and "{table}" an object')
    values = {key: string(value) for key, value in pairs.items()}
    return ServerConfig(transport, string(entry[target]), [string(arg) for arg in args], values)


def _variable(reference: re.Match[str]) -> str:
    if reference[1] not in os.environ:
        raise ValueError(f"environment variable {reference[1]} is not set")
    return os.environ[reference[1]]
