"""How to run each maker's programs offline. A host and the agent of the same family share their settings."""

import json
from pathlib import Path

import tomlkit

PACKAGES = Path(__file__).with_name("packages")
KEY = "any-text"
OFFLINE = {"DO_NOT_TRACK": "1", "NO_BROWSER": "1", "npm_config_offline": "true"}
GEMINI_OFFLINE = {
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


def program(package, pattern):
    """A file that a folder of `packages/` installs. The pattern leaves out the name of the platform."""
    found = sorted((PACKAGES / package / "node_modules").glob(pattern))
    assert found, f"{package} is not installed. Run `make peers`."
    return str(found[0])


class Family:
    """Points the programs at `model`, and switches off their telemetry and updates.

    A test may change `env`, and `files`, which holds the content of each file by its path in the home folder.
    """

    def __init__(self, world, model):
        self.world = world
        self.model = model
        self.env = {}
        self.files = {}

    def prepare(self):
        """Writes the files, and returns the variables that the programs need beside the world's."""
        for name, content in self.files.items():
            path = self.world.home / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(tomlkit.dumps(content) if path.suffix == ".toml" else json.dumps(content))
        return self.environment()

    def wait_for_servers(self):
        """Makes the host's first request wait for every server, however busy the machine. Some always do."""

    def approving(self, server, tool):
        """The host's flags that approve a tool for one launch. opencode approves by default."""
        return []

    def environment(self):
        return OFFLINE | self.env


class Claude(Family):
    name = "claude-code"
    servers_file = ".claude.json"

    def __init__(self, world, model):
        super().__init__(world, model)
        off = ("TELEMETRY", "ERROR_REPORTING", "AUTOUPDATER")
        self.env = {f"DISABLE_{it}": "1" for it in off} | {
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "ANTHROPIC_BASE_URL": model.origin,
            "ANTHROPIC_API_KEY": KEY,
            "ENABLE_TOOL_SEARCH": "false",  # It would hide MCP tools from the model.
        }
        self._permissions, self._servers = {"defaultMode": "default", "allow": []}, {}
        self.files = {
            ".claude/settings.json": {"permissions": self._permissions},
            self.servers_file: {"mcpServers": self._servers},
        }

    def wait_for_servers(self):
        # `alwaysLoad` on an entry would wait for five seconds at most.
        self.files[".claude/settings.json"]["env"] = {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "60000"}

    def add_server(self, name, command, timeout_sec):
        self.wait_for_servers()
        self._servers[name] = {"command": command[0], "args": command[1:]}
        self._permissions["allow"].append(f"mcp__{name}")
        self.env["MCP_TOOL_TIMEOUT"] = str(timeout_sec * 1000)

    def tool_name(self, server, tool):
        return f"mcp__{server}__{tool}".replace(".", "_")

    def approving(self, server, tool):
        return [f"--allowedTools={self.tool_name(server, tool)}"]

    def host(self, prompt):
        return [program("claude", "@anthropic-ai/claude-code-*/claude"), "-p", prompt]

    def agent(self):
        return [program("claude-acp", ".bin/claude-agent-acp")]


class Codex(Family):
    name = "codex"
    servers_file = ".codex/config.toml"

    def __init__(self, world, model):
        super().__init__(world, model)
        self.env = {"INITIAL_AGENT_MODE": "workspace-write"}
        self._servers = {}
        provider = {"name": "scripted", "base_url": model.url, "wire_api": "responses"}
        self.files[self.servers_file] = {
            "model": "first",  # For a model that it knows, Codex hides MCP tools behind a search.
            "model_provider": "scripted",
            "openai_base_url": model.url,
            "chatgpt_base_url": model.url,
            "check_for_update_on_startup": False,
            "model_providers": {"scripted": provider},
            "analytics": {"enabled": False},
            "feedback": {"enabled": False},
            "features": {"plugins": False, "apps": False},
            "otel": {"metrics_exporter": "none"},
            "mcp_servers": self._servers,
        }

    def wait_for_servers(self):
        self.files[self.servers_file]["mcp_optional_startup_grace_ms"] = 60_000

    def add_server(self, name, command, timeout_sec):
        self._servers[name] = {
            "command": command[0],
            "args": command[1:],
            "env_vars": ["TRUNKLINE_HOME"],
            "required": True,
            "startup_timeout_sec": 60,
            "tool_timeout_sec": timeout_sec,
            "default_tools_approval_mode": "approve",
        }

    def tool_name(self, server, tool):
        return f"mcp__{server}__{tool}".replace(".", "_")

    def approving(self, server, tool):
        return ["-c", f'mcp_servers.{server}.tools.{tool}.approval_mode="approve"']

    def host(self, prompt):
        return [program("codex", ".bin/codex"), "exec", "--skip-git-repo-check", prompt]

    def agent(self):
        return [program("codex-acp", ".bin/codex-acp")]


class Gemini(Family):
    name = "gemini"
    servers_file = ".gemini/settings.json"

    def __init__(self, world, model):
        super().__init__(world, model)
        self.env = {
            "GOOGLE_GEMINI_BASE_URL": model.origin,
            "GEMINI_API_KEY": KEY,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        self._servers = {}
        self.files[self.servers_file] = GEMINI_OFFLINE | {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "model": {"name": "first"},
            "tools": {"useRipgrep": False},  # It would download it.
            "mcpServers": self._servers,
        }

    def add_server(self, name, command, timeout_sec):
        entry = {"command": command[0], "args": command[1:]}
        self._servers[name] = entry | {"trust": True, "timeout": timeout_sec * 1000}

    def tool_name(self, server, tool):
        return f"mcp_{server}_{tool}"

    def approving(self, server, tool):
        return [f"--allowed-tools={self.tool_name(server, tool)}"]

    def host(self, prompt):
        return [program("gemini", ".bin/gemini"), "-p", prompt]

    def agent(self):
        return [program("gemini", ".bin/gemini"), "--acp"]


class Opencode(Family):
    name = "opencode"
    servers_file = ".config/opencode/opencode.json"

    def __init__(self, world, model):
        super().__init__(world, model)
        off = ("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "SHARE")
        self.env = {f"OPENCODE_DISABLE_{it}": "1" for it in off}
        self._servers = {}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": model.url, "apiKey": KEY},
            "models": {"first": {}, "second": {}},
        }
        self.files[self.servers_file] = {
            "provider": {"scripted": provider},
            "enabled_providers": ["scripted"],
            "model": "scripted/first",
            "small_model": "scripted/first",
            "permission": {"bash": "ask"},
            "mcp": self._servers,
        }

    def add_server(self, name, command, timeout_sec):
        self._servers[name] = {"type": "local", "command": command, "timeout": timeout_sec * 1000}

    def tool_name(self, server, tool):
        return f"{server}_{tool}".replace(".", "_")

    def host(self, prompt):
        return [program("opencode", "opencode-*/bin/opencode"), "run", prompt]

    def agent(self):
        return [program("opencode", "opencode-*/bin/opencode"), "acp"]


class Qwen(Family):
    def __init__(self, world, model):
        super().__init__(world, model)
        self.env = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": KEY, "OPENAI_MODEL": "first"}
        self.files[".qwen/settings.json"] = GEMINI_OFFLINE | {
            "security": {"auth": {"selectedType": "openai"}},
            "tools": {"approvalMode": "default"},
            # Each of these would make requests to the model that are not in the script.
            "memory": {
                "enableManagedAutoMemory": False,
                "enableManagedAutoDream": False,
                "enableAutoSkill": False,
            },
            "ui": {"enableFollowupSuggestions": False},
        }

    def agent(self):
        return [program("qwen", ".bin/qwen"), "--acp"]


HOSTS = {"claude": Claude, "codex": Codex, "gemini": Gemini, "opencode": Opencode}
AGENTS = HOSTS | {"qwen": Qwen}
