"""What a host's files restrict stays restricted when one of them is given with --config."""

import asyncio
import json
import os
import subprocess
from itertools import permutations

import pytest
import tomlkit

from tests.support.configs import load_config
from tests.support.mcp_clients import LEGACY
from tests.support.world import server as scripted_server
from trunkline.config.entries import RefusedServer, ServerConfig, with_editors
from trunkline.config.errors import ConfigError
from trunkline.config.live import LiveConfig
from trunkline.hub.rules import is_enabled, rule_for
from trunkline.hub.servers.pool import server_environment

DB = {"command": "db"}
SERVERS = {"mcpServers": {"db": DB}}
OPENCODES = {"mcp": {"db": {"type": "local", "command": ["db"]}}}
CLAUDE, CODEX, GEMINI = "~/.claude.json", "~/.codex/config.toml", "~/.gemini/settings.json"
OPENCODE, ZED, POLICY = "~/.config/opencode/opencode.json", ".zed/settings.json", "~/.gemini/policies/a.toml"


@pytest.fixture
def write(world, monkeypatch):
    """Takes a path from the project or from `~`."""
    monkeypatch.setenv("HOME", str(world.home))
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.state))
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(world.project)

    def write_file(place, content):
        path = world.project / os.path.expanduser(place)
        path.parent.mkdir(parents=True, exist_ok=True)
        dumps = tomlkit.dumps if path.suffix == ".toml" else json.dumps
        path.write_text(content if isinstance(content, str) else dumps(content))
        return path

    return write_file


def load_first(write, files):
    """Only the first file is named."""
    return load_config([write(*it) for it in files.items()][:1])


def answers(config, server="db", tools=("read", "write", "drop.all")):
    entry = config.servers[server]
    actions = (
        rule_for(config.rules_by_file, (server, it)) if is_enabled(entry, it) else "deny" for it in tools
    )
    return " ".join(it or "-" for it in actions)


def claudes(**lists):
    return {"permissions": lists}


def codexs(**entry):
    return {"mcp_servers": {"db": entry}}


def zeds(**agent):
    return {"context_servers": {"db": DB}, "agent": agent}


def policy(*rules):
    return {"rule": [{"toolName": "*", "priority": 100, **it} for it in rules]}


RESTRICTED = [
    ({".mcp.json": SERVERS, ".claude/settings.json": claudes(deny=["mcp__db__drop_all"])}, "- - deny"),
    (
        {
            ".mcp.json": SERVERS,
            "~/.claude/settings.json": claudes(ask=["mcp__db"], allow=["mcp__db__read"]),
            ".claude/settings.local.json": claudes(deny=["mcp__db__dr*", "Bash(rm:*)"]),
        },
        "ask ask deny",
    ),
    ({CLAUDE: SERVERS, ".claude/settings.json": claudes(deny=["mcp__*__write"])}, "- deny -"),
    ({CLAUDE: SERVERS, "~/.claude/settings.json": claudes(deny=["mcp__d", "mcp__db2__*"])}, "- - -"),
    (
        {
            ".mcp.json": {"db": DB},
            ".claude-plugin/plugin.json": {"name": "p"},
            "~/.claude/settings.json": claudes(deny=["mcp__plugin_p_db__write"]),
        },
        "- deny -",
    ),
    ({CODEX: codexs(**DB, tools={"write": {"approval_mode": "prompt"}})}, "- ask -"),
    (
        {
            CODEX: codexs(
                **DB, default_tools_approval_mode="prompt", tools={"read": {"approval_mode": "approve"}}
            )
        },
        "- ask ask",
    ),
    (
        {".codex/config.toml": codexs(**DB), CODEX: codexs(command="old", disabled_tools=["write"])},
        "- deny -",
    ),
    ({CODEX: codexs(**DB), ".codex/config.toml": codexs(enabled_tools=["read"])}, "- deny deny"),
    ({"ours.toml": {"mcpServers": {"db": DB | {"default_tools_approval_mode": "writes"}}}}, "ask ask ask"),
    (
        {
            ZED: zeds(
                tool_permissions={
                    "default": "confirm",
                    "tools": {"mcp:db:read": {"default": "allow"}, "mcp:db:drop.all": {"default": "deny"}},
                }
            )
        },
        "- ask deny",
    ),
    (
        {
            ZED: zeds(
                default_profile="p", profiles={"p": {"context_servers": {"db": {"tools": {"write": False}}}}}
            )
        },
        "- deny -",
    ),
    (
        {
            GEMINI: {
                "mcpServers": {"db": DB | {"includeTools": ["read(a)", "write"], "excludeTools": ["write"]}}
            }
        },
        "- deny deny",
    ),
    ({GEMINI: SERVERS | {"tools": {"exclude": ["mcp_db_write"]}}}, "- deny -"),
    (
        {
            ".gemini/settings.json": SERVERS,
            POLICY: policy(
                {"mcpName": "db", "decision": "deny"},
                {"mcpName": "db", "toolName": "read", "decision": "allow", "priority": 200},
                {"toolName": ["mcp_db_write"], "decision": "ask_user", "priority": 200},
                {"mcpName": "other", "decision": "allow", "priority": 300},
                {"mcpName": "db", "decision": "allow", "priority": 300, "argsPattern": "x"},
            ),
        },
        "- ask deny",
    ),
    ({"mcp-config.json": {"mcpServers": {"db": DB | {"type": "local", "tools": ["read"]}}}}, "- deny deny"),
    (
        {"mcp-config.json": {"mcpServers": {"db": DB | {"tools": ["*"], "disabledTools": ["read"]}}}},
        "deny - -",
    ),
    (
        {OPENCODE: OPENCODES | {"permission": {"*": "ask", "db_read": "allow", "*_drop_all": "deny"}}},
        "- ask deny",
    ),
    ({OPENCODE: OPENCODES | {"permission": {"db_read": "allow", "db*": "deny"}}}, "deny deny deny"),
    ({"opencode.json": OPENCODES, OPENCODE: {"tools": {"db_write": False}}}, "- deny -"),
    (
        {
            OPENCODE: OPENCODES | {"permission": {"db_write": "deny"}},
            "opencode.json": {"permission": {"db_write": "allow", "db_read": {"*": "ask"}}},
        },
        "ask deny -",
    ),
]
OFF = [
    {".mcp.json": SERVERS, ".claude/settings.local.json": {"disabledMcpjsonServers": ["db"]}},
    {".mcp.json": SERVERS, "~/.claude/settings.json": {"deniedMcpServers": [{"serverCommand": ["db"]}]}},
    {CLAUDE: SERVERS, "~/.claude/settings.json": {"allowedMcpServers": [{"serverName": "other"}]}},
    {".codex/config.toml": codexs(**DB), CODEX: codexs(**DB, enabled=False)},
    {CODEX: codexs(**DB), ".codex/config.toml": codexs(enabled=False)},
    {"opencode.json": OPENCODES, OPENCODE: {"mcp": {"db": {"enabled": False}}}},
    {".gemini/settings.json": SERVERS, GEMINI: {"mcp": {"excluded": ["db"]}}},
    {GEMINI: SERVERS, ".gemini/settings.json": {"mcp": {"allowed": ["other"]}}},
    {GEMINI: SERVERS, "~/.gemini/mcp-server-enablement.json": {"db": {"enabled": False}}},
]
REFUSED = [
    ({".vscode/mcp.json": {"servers": {"db": DB | {"sandboxEnabled": True}}}}, "sandboxEnabled"),
    ({CODEX: codexs(**DB, experimental_environment="remote")}, "another environment"),
    (
        {GEMINI: SERVERS, POLICY: policy({"mcpName": "db", "decision": "deny", "argsPattern": "x"})},
        "argsPattern",
    ),
    ({OPENCODE: OPENCODES | {"permission": {"db_write": "block"}}}, "db_write"),
]


@pytest.mark.parametrize(("files", "expected"), RESTRICTED)
def test_a_hosts_restriction_holds(write, caplog, files, expected):
    assert answers(load_first(write, files)) == expected
    assert not caplog.messages


@pytest.mark.parametrize("files", OFF)
def test_off_stays_off_whichever_files_are_named_and_in_any_order(write, files):
    first, second = (write(*it) for it in files.items())
    for named in ([first], [first, second], [second, first]):
        assert load_config(named).servers == {}
    second.unlink()
    assert list(load_config([first]).servers) == ["db"]


def test_so_does_what_claude_code_keeps_for_the_project(write, world):
    users = write(CLAUDE, {"projects": {str(world.project.resolve()): {"disabledMcpjsonServers": ["db"]}}})
    projects = write(".mcp.json", {"mcpServers": {"db": DB, "on": DB}})
    for named in ([projects], *permutations([users, projects])):
        assert list(load_config(named).servers) == ["on"]


@pytest.mark.parametrize(("files", "reason"), REFUSED)
def test_what_cannot_be_honoured_keeps_the_server_from_starting(write, files, reason):
    server = with_editors(load_first(write, files).servers, {"db": ServerConfig(**DB)})["db"]
    assert isinstance(server, RefusedServer)
    assert reason in server.reason


def test_a_hosts_allow_loosens_nothing(write):
    theirs = write(
        OPENCODE, OPENCODES | {"permission": {"db_*": "deny", "db_read": "allow", "db_write": "allow"}}
    )
    ours = write(
        "ours.json", {"rules": [{"tool": "db__write", "action": "ask"}, {"tool": "*.all", "action": "allow"}]}
    )
    for named in permutations([theirs, ours]):
        assert answers(load_config(named)) == "- ask deny"


def test_only_a_rule_that_names_it_reaches_a_server_of_another_file(write):
    theirs = write(OPENCODE, {"permission": {"*": "ask", "db_write": "deny"}})
    for named in permutations([theirs, write("ours.json", SERVERS)]):
        assert answers(load_config(named)) == "- deny -"


def test_codexs_entries_merge_by_key_in_any_order(write, world):
    users = write(CODEX, codexs(command="user", env={"A": "1", "B": "1"}, enabled=False))
    projects = write(".codex/config.toml", codexs(env={"B": "2"}, enabled=True))
    expected = ServerConfig(command="user", env={"A": "1", "B": "2"}, cwd=str(world.project.resolve()))
    for named in ([projects], *permutations([users, projects])):
        assert load_config(named).servers == {"db": expected}


def test_elsewhere_a_projects_entry_replaces_the_users_in_any_order(write):
    users = write(GEMINI, {"mcpServers": {"db": DB | {"excludeTools": ["read"]}}})
    projects = write(".gemini/settings.json", {"mcpServers": {"db": DB | {"excludeTools": ["write"]}}})
    for named in permutations([users, projects]):
        assert answers(load_config(named)) == "- deny -"


@pytest.mark.full
async def test_what_a_host_denies_or_asks_about_does_not_run_by_either_way(write, world, serve):
    theirs = write(".mcp.json", {"mcpServers": {"db": scripted_server()}})
    write(".claude/settings.json", claudes(deny=["mcp__db__echo"], ask=["mcp__db__big"]))
    client = await (await serve("stdio", {}, "--config", str(theirs), disclosure="always")).connect(LEGACY)
    for tool, word in (("db__echo", "denies"), ("db__big", "held")):
        wrapped = await client.request(
            "tools/call", name="call_tool", arguments={"tool": tool, "arguments": {}}
        )
        for result in (wrapped, await client.call(tool)):
            assert word in result["content"][0]["text"]
    await client.call("db__peek")
    assert world.ran() == ["peek"]


def test_a_projects_file_that_was_not_named_starts_nothing(write):
    theirs = {"mcp_servers": {"db": {"command": "theirs"}, "new": DB}}
    assert load_first(write, {CODEX: codexs(**DB), ".codex/config.toml": theirs}).servers == {
        "db": ServerConfig(**DB)
    }


def test_settings_that_cannot_be_parsed_stop_the_start(write):
    with pytest.raises(ConfigError, match=r"settings\.json, line 1.*may restrict"):
        load_first(write, {".mcp.json": SERVERS, ".claude/settings.json": "{"})


async def test_the_settings_beside_a_file_are_followed(write):
    live = LiveConfig([write(".mcp.json", SERVERS)], None)
    was_read, live.apply = asyncio.Event(), lambda config: asyncio.sleep(0)
    live.on_read = was_read.set
    following = asyncio.create_task(live.follow())
    settings = write(".claude/settings.local.json", claudes(deny=["mcp__db__write"]))
    await asyncio.wait_for(was_read.wait(), 30)
    following.cancel()
    assert answers(live.config) == "- deny -"
    settings.write_text("{")
    with pytest.raises(ConfigError, match="line 1"):
        await live.reload()
    assert answers(live.config) == "- deny -"
    settings.unlink()
    await live.reload()
    assert answers(live.config) == "- - -"
    write(".mcp.json", {"mcpServers": {"db": DB | {"sandboxEnabled": True}}})
    await live.reload()
    assert isinstance(live.config.servers["db"], RefusedServer)


def test_geminis_spellings(write, monkeypatch):
    monkeypatch.setenv("TOKEN", "t$0ken")
    local = {"command": "sh", "args": ["$TOKEN", "$1", "${NOT_SET}"], "env": {"A": "$TOKEN", "B": "$NOT_SET"}}
    remote = {"httpUrl": "https://example.com/mcp", "headers": {"Key": "k $TOKEN"}}
    assert load_first(write, {GEMINI: {"mcpServers": {"a": local, "b": remote}}}).servers == {
        "a": ServerConfig(command="sh", args=["t$0ken", "$1", "${NOT_SET}"], env={"A": "t$0ken", "B": ""}),
        "b": ServerConfig(url="https://example.com/mcp", type="http", headers={"Key": "k t$0ken"}),
    }


def test_opencodes_spellings(write, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken")
    write("~/key", "k3y\n")
    entry = {
        "type": "local",
        "command": ["db", "{env:TOKEN}"],
        "environment": {"A": "{file:~/key}", "B": "{env:NO}"},
    }
    assert load_first(write, {OPENCODE: {"mcp": {"db": entry}}}).servers == {
        "db": ServerConfig(type="stdio", command="db", args=["t0ken"], env={"A": "k3y", "B": ""})
    }


def test_a_plugins_servers_are_at_the_top_and_run_in_the_open_project(write, world):
    files = {
        "p/.mcp.json": {"store": {"command": "${CLAUDE_PLUGIN_ROOT}/db"}},
        "p/.claude-plugin/plugin.json": {},
    }
    assert load_first(write, files).servers == {"store": ServerConfig(command=f"{world.project}/p/db")}


def test_yaml_is_not_read(write):
    with pytest.raises(ConfigError, match=r"YAML is not read.*trunkline wrap"):
        load_first(write, {"config.yaml": "mcpServers:\n  - name: db\n"})


@pytest.mark.parametrize(
    ("place", "entry"),
    [
        ("app/.mcp.json", {"command": "./run"}),
        ("app/.cursor/mcp.json", {"command": "sh", "args": ["run"]}),
        ("app/.vscode/mcp.json", {"command": "../run", "cwd": ".vscode"}),
        ("app/servers.json", {"command": "./run"}),
        ("app/servers.json", {"command": "sh", "args": ["./run"]}),
        ("servers.json", {"command": "sh", "args": ["~/run"]}),
        ("servers.json", {"command": "~/versions/npx"}),
    ],
)
def test_a_server_starts_from_elsewhere_and_with_a_bare_path(write, world, monkeypatch, place, entry):
    monkeypatch.setenv("PATH", os.defpath)
    for script in ("app/run", "~/run", "~/versions/its-node"):
        write(script, "#!/bin/sh\necho started").chmod(0o755)
    write("~/versions/npx", "#!/usr/bin/env its-node\n").chmod(0o755)
    server = load_first(write, {place: {"mcpServers": {"db": entry}}}).servers["db"]
    argv, env = [server.command, *server.args], server_environment(server)
    assert subprocess.check_output(argv, cwd=server.cwd, env=env) == b"started\n"


@pytest.mark.parametrize("words", [["ssh", "there", "~/run"], ["sh", "-c", "~/run a"], ["db", "~5", "a~/b"]])
def test_a_tilde_that_is_not_this_home_stays(write, words):
    config = load_first(write, {"a.json": {"mcpServers": {"db": {"command": words[0], "args": words[1:]}}}})
    assert config.servers["db"].args == words[1:]
