"""Each host's own file, read where the host keeps it."""

import json
from pathlib import Path

import pytest

from tests.support.configs import load_config
from trunkline.config.entries import BrokenServer, ServerConfig, with_editors
from trunkline.config.errors import ConfigError

SAMPLES = Path(__file__).parent / "samples"
URL = "https://example.com/mcp"


@pytest.fixture
def load_at(world, load, monkeypatch):
    monkeypatch.setenv("HOME", str(world.home))
    monkeypatch.setenv("TOKEN", "t0ken")
    monkeypatch.setenv("TRUNKLINE_INPUT_API_KEY", "k3y")
    monkeypatch.delenv("CLAUDE_PROJECT_DIR", raising=False)

    def load_file(place, content):
        path = world.root / "app" / place
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return load_config([path])

    return load_file


def expected_servers(app, home):
    return {
        "claude_desktop_config.json": {
            "my files": {
                "command": "npx",
                "args": ["-y", "files", "/srv/Zoë"],
                "env": {"PORT": "8080", "DEBUG": "true"},
            },
            "bridge": {
                "command": "mcp-remote",
                "args": ["--header", "Key:${KEY}", "${LATER}"],
                "env": {"KEY": "k"},
            },
        },
        "claude_code.json": {
            "db": {"type": "stdio", "command": f"{app}/db", "args": ["5432"]},
            "api": {
                "type": "http",
                "url": URL,
                "headers": {"Authorization": "Bearer t0ken"},
                "oauth": {
                    "client_id": "app",
                    "scopes": ["read", "write"],
                    "redirect_uri": "http://localhost:8080/callback",
                },
            },
        },
        "cursor.json": {
            "line": {"command": "sh", "args": ["-c", "exit 0", "app/x"]},
            "api": {"url": URL, "oauth": {"client_id": "app", "client_secret": "t0ken", "scopes": ["read"]}},
            "nested": {"type": "sse", "url": "https://example.com/sse"},
        },
        "vscode.json": {
            "local": {
                "type": "stdio",
                "command": "node",
                "args": [f"{app}/main.js", "eu"],
                "cwd": str(home),
                "env": {"OPTIONAL": ""},
            },
            "api": {"type": "http", "url": URL, "headers": {"X-Key": "k3y"}},
        },
        "vscode_settings.json": {"time": {"command": "uvx", "args": ["time", "UTC"]}},
        "zed.json": {
            "old": {"command": "uvx", "args": ["git"]},
            "new": {"command": "uvx", "args": ["time"]},
            "api": {"url": URL, "headers": {"X-Version": "2"}},
        },
        "codex.toml": {
            "local": {
                "command": "sh",
                "args": ["-c", "for f in *; do echo ${f}; done"],
                "env_vars": ["TOKEN", "OTHER"],
                "startup_timeout_sec": 2.5,
                "disabled_tools": ["drop_*"],
            },
            "api": {
                "url": URL,
                "headers": {"X-Region": "eu", "X-Token": "t0ken", "Authorization": "Bearer t0ken"},
                "oauth": {"scopes": ["read"]},
                "tool_timeout_sec": 45.5,
            },
        },
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("sample", "place"),
    [
        ("claude_desktop_config.json", "claude_desktop_config.json"),
        ("claude_code.json", ".mcp.json"),
        ("cursor.json", ".cursor/mcp.json"),
        ("vscode.json", ".vscode/mcp.json"),
        ("vscode_settings.json", ".vscode/settings.json"),
        ("zed.json", ".zed/settings.json"),
        ("codex.toml", ".codex/config.toml"),
    ],
)
def test_a_hosts_file_is_read_without_a_warning(world, load_at, caplog, sample, place, encoding):
    servers = load_at(
        place, (SAMPLES / sample).read_text("utf-8").replace("\n", "\r\n").encode(encoding)
    ).servers
    expected = expected_servers((world.root / "app").resolve(), world.home)[sample]
    for entry in expected.values():
        if "command" in entry and place != "claude_desktop_config.json":
            entry.setdefault("cwd", str((world.root / "app").resolve()))
    assert servers == {name: ServerConfig.parse(entry) for name, entry in expected.items()}
    assert not caplog.messages


@pytest.mark.parametrize("content", [b"", {"servers": [{"command": "x"}]}])
def test_a_hosts_file_without_servers_is_worth_a_word(load_at, caplog, content):
    assert load_at(".cursor/mcp.json", content).servers == {}
    assert "no servers were found" in caplog.text


def test_a_file_in_the_home_folder_serves_the_working_directory(world, load_at):
    config = load_at(world.home / ".cursor/mcp.json", {"mcpServers": {"a": {"cwd": "${workspaceFolder}"}}})
    assert config.servers["a"].cwd == str(Path.cwd())


@pytest.mark.parametrize("folder", [".", "src"])
def test_claude_codes_entry_for_this_project_is_added(world, load, monkeypatch, folder):
    user, local = {"command": "user"}, {"command": "local"}
    projects = {
        str(Path.cwd()): {
            "mcpServers": {"b": local},
            "disabledMcpServers": ["c"],
            "disabledMcpjsonServers": ["a", "shared"],
            "history": ["\ud83d"],
        },
        str(Path.cwd().parent): {"mcpServers": {"other": local}},
    }
    for name in (".git", "src"):
        (world.project / name).mkdir(exist_ok=True)
    monkeypatch.chdir(folder)
    config = load(
        {"mcpServers": {"shared": user}}, {"mcpServers": dict.fromkeys("abc", user), "projects": projects}
    )
    assert {name: server.command for name, server in config.servers.items()} == {"a": "user", "b": "local"}


def test_a_zed_extension_is_reported_until_zed_supplies_it(load):
    servers = load({"context_servers": {"a": {"settings": {"token": "x"}}}}).servers
    assert isinstance(servers["a"], BrokenServer)
    assert "only Zed can start" in servers["a"].reason
    assert with_editors(servers, {"a": ServerConfig(command="zeds")})["a"].command == "zeds"


def test_the_gateways_own_entry_is_skipped(load_at):
    entries = {
        "itself": {
            "command": "uvx",
            "args": ["trunkline", "mcp", "--config", "${workspaceFolder}/.cursor/mcp.json"],
        },
        "another": {"command": "trunkline", "args": ["mcp", "--config", "other.json"]},
    }
    assert list(load_at(".cursor/mcp.json", {"mcpServers": entries}).servers) == ["another"]


@pytest.mark.parametrize(
    "theirs", [{"rules": ["Be brief"]}, {"rules": {"semi": "off"}}, {"limits": 3, "engines": ["a"]}]
)
def test_a_key_of_another_form_is_the_hosts_in_its_file_and_fatal_in_ours(load_at, theirs):
    document = {"mcpServers": {"a": {"command": "x"}}, **theirs}
    assert list(load_at("settings.json", document).servers) == ["a"]
    with pytest.raises(ConfigError):
        load_at("trunkline.json", document)


@pytest.mark.parametrize("rules", [[{"tool": "*", "action": "block"}], {"tool": "*", "action": "deny"}])
def test_a_bad_rule_of_ours_is_fatal_in_a_hosts_file(load, rules):
    with pytest.raises(ConfigError, match="rules"):
        load({"context_servers": {}, "rules": rules})


@pytest.mark.parametrize(("name", "kept"), [(".mcp.json", 2), ("trunkline.json", 3)])
def test_a_hosts_project_file_can_only_restrict_an_engines_own_tools(load_at, name, kept):
    rules = [
        {"tool": "a", "action": "allow"},
        {"edit": "a", "action": "ask"},
        {"command": "*", "action": "allow"},
    ]
    assert len(load_at(name, {"mcpServers": {}, "rules": rules}).rules_by_file[0]) == kept


def test_a_good_rule_holds_beside_a_key_of_the_hosts(load):
    [[rule]] = load({"servers": {}, "limits": 3, "rules": [{"tool": "*", "action": "deny"}]}).rules_by_file
    assert rule.action == "deny"
