"""The hosts that can be set up: where each keeps its settings, and what it does to a tool's name."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

# Model providers take 64 characters, and the host puts its own prefix before each name.
_AFTER_MCP_PREFIX = 64 - len("mcp__trunkline__")
_AFTER_VSCODES_PREFIX = 64 - 18
_AFTER_CURSORS_PREFIX = 60 - len("trunkline:")


@dataclass(frozen=True)
class Host:
    name: str
    title: str
    front: Literal["acp", "mcp"]
    default_file: Callable[[], Path]
    table: str
    spellings: str = ""
    fixed_keys: Mapping[str, str] = field(default_factory=dict)
    max_name_length: int | None = None
    """None for an editor, which never shows the tools to a model itself."""

    @property
    def uses_toml(self) -> bool:
        return self.name == "codex"

    def place_in(self, file: Path) -> tuple[str, ...]:
        """The keys that lead to our entry."""
        outer = ("mcp",) if self.name == "vscode" and file.name == "settings.json" else ()
        return (*outer, self.table, "Trunkline" if self.front == "acp" else "trunkline")


def _folder(variable: str, in_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / in_home)


def _app_folder(name: str) -> Path:
    import platformdirs

    return platformdirs.user_config_path(name)


HOSTS = (
    Host(
        "zed",
        "Zed",
        "acp",
        lambda: _folder("XDG_CONFIG_HOME", ".config") / "zed/settings.json",
        "agent_servers",
        spellings="zededitor zeditor",
        fixed_keys={"type": "custom"},
    ),
    Host(
        "jetbrains",
        "JetBrains",
        "acp",
        lambda: Path.home() / ".jetbrains/acp.json",
        "agent_servers",
        spellings="intellij intellijidea idea pycharm webstorm goland rider clion phpstorm rubymine",
    ),
    Host(
        "claude-desktop",
        "Claude Desktop",
        "mcp",
        lambda: _app_folder("Claude") / "claude_desktop_config.json",
        "mcpServers",
        spellings="claudeapp claudefordesktop",
        max_name_length=_AFTER_MCP_PREFIX,
    ),
    Host(
        "claude-code",
        "Claude Code",
        "mcp",
        lambda: _folder("CLAUDE_CONFIG_DIR", "") / ".claude.json",
        "mcpServers",
        spellings="claudecli",
        fixed_keys={"type": "stdio"},
        max_name_length=_AFTER_MCP_PREFIX,
    ),
    Host(
        "cursor",
        "Cursor",
        "mcp",
        lambda: Path.home() / ".cursor/mcp.json",
        "mcpServers",
        spellings="cursoride",
        max_name_length=_AFTER_CURSORS_PREFIX,
    ),
    Host(
        "vscode",
        "VS Code",
        "mcp",
        lambda: _app_folder("Code") / "User/mcp.json",
        "servers",
        spellings="code vsc visualstudiocode",
        fixed_keys={"type": "stdio"},
        max_name_length=_AFTER_VSCODES_PREFIX,
    ),
    Host(
        "codex",
        "Codex",
        "mcp",
        lambda: _folder("CODEX_HOME", ".codex") / "config.toml",
        "mcp_servers",
        spellings="codexcli openaicodex",
        max_name_length=_AFTER_MCP_PREFIX,
    ),
)


def find_host(typed: str) -> Host | None:
    wanted = _letters(typed)
    return next((it for it in HOSTS if wanted in (_letters(it.name), *it.spellings.split())), None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
