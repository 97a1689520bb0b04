"""The user-wide settings that say how long a host waits for its servers, before it first asks the model."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from trunkline.config.errors import ConfigError
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host, Keys
from trunkline.config.hosts.launch import our_words, words_of
from trunkline.config.hosts.recognition import claude_project
from trunkline.config.hosts.tables import table
from trunkline.config.syntax import read_document


class FirstWait(Struct, frozen=True):
    """In milliseconds. It is an upper bound: the host goes on as soon as its servers are ready."""

    file: Callable[[], Path]
    table: Keys
    key: str
    kind: type[int] | type[str]


FIRST_WAITS = {
    known.CODEX.name: FirstWait(known.CODEX.default_file, (), "mcp_optional_startup_grace_ms", int),
    known.CLAUDE_CODE.name: FirstWait(
        lambda: known.claude_folder() / "settings.json", ("env",), "CLAUDE_CODE_MCP_STARTUP_WAIT_MS", str
    ),
}


def seconds_for_first_list(host: Host, project: Path) -> float | None:
    """How long the host that started this process waits for it. Claude Code may be told to wait longer."""
    if host is not known.CLAUDE_CODE:
        return host.first_list.seconds
    if any(_always_loads_us(it, project) for it in (host.default_file(), project / host.project_files[0])):
        return host.start.seconds
    written = os.environ.get(FIRST_WAITS[host.name].key, "")  # It passes the `env` of its settings on.
    return (float(written) / 1000 if written.isdecimal() else 0) or host.first_list.seconds


def _always_loads_us(path: Path, project: Path) -> bool:
    with suppress(OSError, ConfigError):
        if path.is_file() and b"alwaysLoad" in path.read_bytes():  # The file can have megabytes to parse.
            document = read_document(path)
            entries = table(document, "mcpServers") | table(claude_project(document, project), "mcpServers")
            ours = (it for it in entries.values() if our_words(words_of(it))[:1] == ["mcp"])
            return any(it.get("alwaysLoad") is True for it in ours)
    return False
