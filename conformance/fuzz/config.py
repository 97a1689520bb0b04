"""Config files in every host's form. An input's first line picks the file's name, and the rest is its text.

Nothing is started or fetched, and to the reader no path outside the temporary folder exists.
"""

import contextlib
import io
import json
import os
import pwd
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import h11
import httpx2

from conformance.fuzz.running import scratch
from tests.support.configs import load_config
from trunkline.config import files  # noqa: F401  The loader imports it late, when atheris would not see it.
from trunkline.config.entries import BrokenServer
from trunkline.config.errors import ConfigError
from trunkline.config.model import Config

_SECRET = "Zq8vXk3JwT9"
_NAMES = (
    *("config.json", "claude_desktop_config.json", ".mcp.json", ".claude.json", ".cursor/mcp.json"),
    *(".vscode/mcp.json", ".zed/settings.json", ".codex/config.toml"),
)
_LOCAL = {
    "command": "tool --flag 'a b'",
    "args": ["${workspaceFolder}", "${TOKEN}", 1, True],
    "cwd": "~/x",
    "env": {"A": "${env:TOKEN}", "B": "${UNSET:-${userHome}}", "C": None},
    "envFile": ".env",
    "env_vars": ["X", {"name": "Y"}],
    "tool_timeout_sec": 5,
    "enabledTools": ["a*"],
    "prefix": "",
    "overrides": {"t": {"name": "u", "results": {"max_chars": 9}}},
    "disabled": False,
}
_REMOTE = {
    "type": "streamable-http",
    "url": "https://user@example.invalid:8/mcp?key=${TOKEN}",
    "headers": {"Authorization": "Bearer ${input:api-key}"},
    "auth": {"CLIENT_ID": "${TOKEN}"},
    "oauth": {"scopes": "a b"},
    "startup_timeout_ms": 100,
    "env_http_headers": {"X-A": "TOKEN"},
}
_OURS = {
    "engines": {"work": {"kind": "acp", "command": "x", "args": ["${TOKEN}"], "env": {"API_KEY": "v"}}},
    "rules": [{"tool": "*", "action": "ask"}],
    "limits": {"max_nesting": 10},
    "engine": "work",
    "results": {"max_items": 3},
    "budget": {"window_tokens": 9},
    "retention": {"key_hours": 1},
    "disclosure": "auto",
    "instructions_file": "A.md",
    "max_name_length": 64,
}
_ITSELF = {"command": "trunkline", "args": ["mcp", "--config=.mcp.json"], "cwd": "."}
_ZEDS = {"old": {"command": {"path": "tool", "args": [], "env": {}}}, "extension": {"settings": {}}}
_DOCUMENTS = (
    {"mcpServers": {"a": _LOCAL}, **_OURS},
    {"mcpServers": {"a": {"command": "sh", "args": ["${A}", "--token", "t"], "env": {"A": "1"}}}},
    {"mcpServers": {"itself": _ITSELF, "b": {"transport": {"type": "sse", "url": "http://[::1]/"}}}},
    {"projects": {"<project>": {"mcpServers": {"a": _LOCAL}, "disabledMcpServers": ["b"]}}},
    {"mcpServers": {"a": {"serverUrl": "http://example.invalid", "bearer_token_env_var": "TOKEN"}}},
    {"mcp": {"servers": {"a": _REMOTE}}, "inputs": [{"id": "api-key", "default": "d"}]},
    {"context_servers": _ZEDS},
)
SEEDS = [
    *(b"%d\n%s" % (number, json.dumps(it).encode()) for number, it in enumerate(_DOCUMENTS)),
    b'5\n// comment\n{"servers": {"a": {"command": "${command:x}",},}, /* */}',
    b"0\n" + '{"mcpServers": {"a": {"command": "x"}}}'.encode("utf-16"),
    b'7\n[mcp_servers.a]\ncommand = "tool"\nargs = ["x", 1979-05-27, inf]\nenv = {A = 1.5}\n'
    b'[mcp_servers.b]\nurl = "http://example.invalid"\nhttp_headers = {A = "b"}\n'
    b"[limits]\nmax_sessions = 0x10",
    b'0\n{"mcpServers": {"a": {"command": "x", "envFile": ".env"}}}\n//\nexport A="b\\n" # c\nD\n',
]


def check(data: bytes) -> None:
    choice, _, text = data.partition(b"\n")
    project = scratch() / "project"
    path = project / _NAMES[sum(choice) % len(_NAMES)]
    path.parent.mkdir(parents=True, exist_ok=True)
    (project / "tool").touch(0o700)
    text, _, env_file = text.replace(b"<project>", bytes(project)).partition(b"\n//\n")
    (project / ".env").write_bytes(env_file)
    with _confined_to(project):
        if config := _load(path, text):
            _check_entries(config)
            _check_isolation(config, path, text)


def _load(path: Path, text: bytes) -> Config | None:
    path.write_bytes(text)
    try:
        return load_config([path])
    except ConfigError as error:
        assert str(error).startswith(str(path))
        return None


def _check_entries(config: Config) -> None:
    """Whatever is accepted can be handed to the system or to an HTTP client."""
    for name, server in config.servers.items():
        if isinstance(server, BrokenServer):
            assert repr(name) in server.reason
            assert _SECRET not in server.reason
            continue
        words = (server.command or "", server.cwd or "", *server.args, *server.env, *server.env.values())
        assert not any(b"\0" in os.fsencode(word) for word in words)
        assert not any("=" in name for name in server.env)
        h11.Request(method="POST", target="/", headers=[("Host", "x"), *_without_host(server.headers)])
        with contextlib.suppress(httpx2.InvalidURL):  # The transport reports that one by name.
            assert not server.url or httpx2.URL(server.url).scheme in ("http", "https")


def _without_host(headers: dict[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() != "host"]


def _check_isolation(config: Config, path: Path, text: bytes) -> None:
    """A broken entry changes nothing else."""
    try:
        document = json.loads(text)
        document["mcpServers"] = {_SECRET[::-1]: {"args": 1}} | document["mcpServers"]
    except (ValueError, LookupError, TypeError):
        return
    if again := _load(path, json.dumps(document).encode()):
        assert isinstance(again.servers.pop(_SECRET[::-1]), BrokenServer)
        assert again.servers == config.servers
    else:
        assert b"Infinity" in json.dumps(document).encode()  # As Python writes 1e999.


@contextlib.contextmanager
def _confined_to(folder: Path) -> Iterator[None]:
    def inside(real: Callable[..., Any]) -> Callable[..., Any]:
        def call(path: Any, *arguments: Any, **options: Any) -> Any:
            is_a_path = b"\0" not in os.fsencode(path)  # The real call refuses any other.
            if is_a_path and not (os.path.abspath(path) + os.sep).startswith(f"{folder}{os.sep}"):
                raise FileNotFoundError(2, "No such file or directory")
            return real(path, *arguments, **options)

        return call

    def no_user(name: str) -> None:
        raise ValueError("embedded null byte") if b"\0" in os.fsencode(name) else KeyError(name)

    environment = {"HOME": f"{folder}/home", "TRUNKLINE_HOME": f"{folder}/home", "PATH": str(folder)}
    with (
        contextlib.chdir(folder),
        patch.object(os, "environ", environment | {"TOKEN": _SECRET}),
        patch.multiple(os, stat=inside(os.stat), lstat=inside(os.lstat), access=inside(os.access)),
        patch.object(io, "open", inside(io.open)),
        patch.object(pwd, "getpwnam", no_user),
    ):
        yield
