"""The hosts: where each keeps its settings, how it spells them, and how it treats a server."""

import os
import re
import sys
from pathlib import Path

from trunkline.config.folders import application_support
from trunkline.config.hosts.host import Environment, Handshake, Host, RemoteEntry, Wait

# Model providers take 64 characters, and the host puts its own prefix before each name.
_AFTER_MCP_PREFIX = 64 - len("mcp__trunkline__")
_ELICITATION: dict[str, object] = {"elicitation": {"form": {}, "url": {}}}
_ROOTS = {"roots": {"listChanged": True}}
_BASICS = ("HOME", "LOGNAME", "PATH", "SHELL", "USER")


def _folder(variable: str, in_home: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / in_home)


def _dot_config() -> Path:
    """No desktop app follows `XDG_CONFIG_HOME` on macOS."""
    return Path.home() / ".config" if sys.platform == "darwin" else _folder("XDG_CONFIG_HOME", ".config")


def _app_folder(name: str) -> Path:
    return (application_support() if sys.platform == "darwin" else _dot_config()) / name


def claude_folder() -> Path:
    return _folder("CLAUDE_CONFIG_DIR", ".claude")


def _gemini_folder() -> Path:
    return _folder("GEMINI_CLI_HOME", "") / ".gemini"


def _opencode_file() -> Path:
    commented = _folder("XDG_CONFIG_HOME", ".config") / "opencode/opencode.jsonc"
    return commented if os.path.exists(commented) else commented.with_suffix(".json")


ZED = Host(
    "zed",
    "Zed",
    "acp",
    lambda: _dot_config() / "zed/settings.json",
    "agent_servers",
    spellings="zededitor zeditor",
    fixed_keys={"type": "custom"},
    project_files=(".zed/settings.json",),
    servers_key="context_servers",
    off_switch=("enabled", False),
    tool_name="mcp:SERVER:TOOL",
    call=Wait(60, "timeout"),
)
JETBRAINS = Host(
    "jetbrains",
    "JetBrains",
    "acp",
    lambda: Path.home() / ".jetbrains/acp.json",
    "agent_servers",
    spellings="intellij intellijidea idea pycharm webstorm goland rider clion phpstorm rubymine",
    servers_key="mcpServers",
)
CLAUDE_DESKTOP = Host(
    "claude-desktop",
    "Claude Desktop",
    "mcp",
    lambda: _app_folder("Claude") / "claude_desktop_config.json",
    "mcpServers",
    spellings="claudeapp claudefordesktop",
    max_name_length=_AFTER_MCP_PREFIX,
    environment=Environment(only=_BASICS),
)
CLAUDE_CODE = Host(
    "claude-code",
    "Claude Code",
    "mcp",
    lambda: _folder("CLAUDE_CONFIG_DIR", "") / ".claude.json",
    "mcpServers",
    spellings="claudecli",
    fixed_keys={"type": "stdio"},
    max_name_length=_AFTER_MCP_PREFIX,
    project_files=(".mcp.json",),
    reference="${NAME}",
    tool_name="mcp__SERVER__TOOL",
    agent_folders=(claude_folder, ".claude"),
    remote=RemoteEntry({"type": "http"}, login="type /mcp in Claude Code"),
    handshake=Handshake("claude-code", _ROOTS | _ELICITATION, probes=True),
    first_list=Wait(2),
    start=Wait(30),
)
CURSOR = Host(
    "cursor",
    "Cursor",
    "mcp",
    lambda: Path.home() / ".cursor/mcp.json",
    "mcpServers",
    spellings="cursoride",
    max_name_length=60 - len("trunkline:"),
    project_files=(".cursor/mcp.json",),
    remote=RemoteEntry(),
    reference="${env:NAME}",
)
VSCODE = Host(
    "vscode",
    "VS Code",
    "mcp",
    lambda: _app_folder("Code") / "User/mcp.json",
    "servers",
    spellings="code vsc visualstudiocode",
    fixed_keys={"type": "stdio"},
    max_name_length=64 - 18,
    project_files=(".vscode/mcp.json",),
    remote=RemoteEntry({"type": "http"}),
    reference="${env:NAME}",
)
CODEX = Host(
    "codex",
    "Codex",
    "mcp",
    lambda: _folder("CODEX_HOME", ".codex") / "config.toml",
    "mcp_servers",
    spellings="codexcli openaicodex",
    max_name_length=_AFTER_MCP_PREFIX,
    project_files=(".codex/config.toml",),
    remote=RemoteEntry(token_key="bearer_token_env_var", login="run `codex mcp login NAME`"),
    merges_by_key=True,
    off_switch=("enabled", False),
    tool_name="mcp__SERVER__TOOL",
    environment=Environment(
        only=(*_BASICS, "__CF_USER_TEXT_ENCODING", "LANG", "LC_ALL", "TERM", "TMPDIR", "TZ"),
        names_key="env_vars",
    ),
    handshake=Handshake(
        "codex-mcp-client",
        {"experimental": {"codex/auth-change": {}}, "extensions": {"codex/connection-lease": {}}}
        | _ELICITATION,
        "2025-06-18",
        probes=True,
    ),
    lists_again=False,
    first_list=Wait(1),
    awaited={"required": True},
    start=Wait(30, "startup_timeout_sec"),
    call=Wait(300, "tool_timeout_sec"),
)
GEMINI = Host(
    "gemini",
    "Gemini CLI",
    "mcp",
    lambda: _gemini_folder() / "settings.json",
    "mcpServers",
    spellings="geminicli",
    max_name_length=63 - len("mcp_trunkline_"),
    project_files=(".gemini/settings.json",),
    reference="${NAME}",
    tool_name="mcp_SERVER_TOOL",
    agent_folders=(_gemini_folder, ".gemini"),
    remote=RemoteEntry({"type": "http"}, login="type /mcp auth NAME in Gemini CLI"),
    environment=Environment(withheld="TOKEN|SECRET|PASSWORD|PASSWD|KEY|AUTH|CREDENTIAL|CREDS|PRIVATE|CERT"),
    handshake=Handshake("gemini-cli-mcp-client", _ROOTS),
    start=Wait(600, "timeout", 1000),
    call=Wait(600, "timeout", 1000),
)
OPENCODE = Host(
    "opencode",
    "opencode",
    "mcp",
    _opencode_file,
    "mcp",
    fixed_keys={"type": "local"},
    max_name_length=64 - len("trunkline_"),
    project_files=("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
    merges_by_key=True,
    command_is_list=True,
    env_key="environment",
    reference="{env:NAME}",
    off_switch=("enabled", False),
    tool_name="SERVER_TOOL",
    agent_folders=(lambda: _opencode_file().parent, ".opencode"),
    remote=RemoteEntry({"type": "remote"}, login="run `opencode mcp auth NAME`"),
    handshake=Handshake("opencode", {"roots": {}}),
    first_list=Wait(30),
    start=Wait(30, "timeout", 1000),
    call=Wait(60, "timeout", 1000),
)

HOSTS = (ZED, JETBRAINS, CLAUDE_DESKTOP, CLAUDE_CODE, CURSOR, VSCODE, CODEX, GEMINI, OPENCODE)


def find_host(typed: str) -> Host | None:
    wanted = _letters(typed)
    return next((it for it in HOSTS if wanted in (_letters(it.name), *it.spellings.split())), None)


def host_calling_itself(program: str) -> Host | None:
    return next((it for it in HOSTS if it.handshake.name == program), None)


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
