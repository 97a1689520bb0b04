"""Given a real host's files, Trunkline offers the tools that the host itself offers its model."""

import re

import pytest

from conformance.peers.hosts import real_host
from tests.support.world import server, tool

TOOLS = ("read", "write", "drop.all")
SERVERS = ("one", "two", "off")
POLICY = [
    {"mcpName": "two", "toolName": "*", "decision": "deny", "priority": 500},
    {"mcpName": "two", "toolName": "write", "decision": "allow", "priority": 600},
]


def claude(files, project):
    files[".claude/settings.json"]["permissions"]["deny"] = ["mcp__one__drop_all", "mcp__*__write"]
    files["../project/.claude/settings.json"] = {
        "permissions": {"deny": ["mcp__two"], "allow": ["mcp__two__read"]}
    }
    files[".claude.json"]["projects"] = {project: {"disabledMcpServers": ["off"]}}
    return [".claude.json"], {"one_read"}


def codex(files, project):
    users = files[".codex/config.toml"]
    users["projects"] = {project: {"trust_level": "trusted"}}
    users["mcp_servers"]["one"]["disabled_tools"] = ["drop.all"]
    users["mcp_servers"]["off"]["enabled"] = False
    entries = {name: {"tool_timeout_sec": 9} for name in SERVERS} | {"two": {"enabled_tools": ["write"]}}
    files["../project/.codex/config.toml"] = {"mcp_servers": entries}
    return ["../project/.codex/config.toml", ".codex/config.toml"], {"one_read", "one_write", "two_write"}


def gemini(files, project):
    users = files[".gemini/settings.json"]
    users["mcpServers"]["one"] |= {"includeTools": ["read", "write"], "excludeTools": ["write"]}
    files[".gemini/policies/mine.toml"] = {"rule": POLICY}
    files["../project/.gemini/settings.json"] = {"mcp": {"excluded": ["off"]}}
    return [".gemini/settings.json"], {"one_read", "two_write"}


def opencode(files, project):
    users = files[".config/opencode/opencode.json"]
    users["permission"] |= {"two_*": "deny", "two_read": "allow", "*_drop_all": "deny"}
    files["../project/opencode.json"] = {"mcp": {"off": {"enabled": False}}, "tools": {"one_write": False}}
    return [".config/opencode/opencode.json"], {"one_read", "two_read"}


def plain(names):
    """SERVER_TOOL, however a host joins and spells them."""
    words = (re.sub(r"[\W_]+", "_", it).removeprefix("mcp_") for it in names)
    return {it for it in words if it.partition("_")[0] in SERVERS}


@pytest.mark.parametrize("restrict", [claude, codex, gemini, opencode])
async def test_a_hosts_files_hide_the_same_tools_from_both(world, restrict):
    entry = server("--tools", world.write_json("tools.json", [tool(it) for it in TOOLS]))
    with real_host(restrict.__name__, world) as host:
        for name in SERVERS:
            host.family.add_server(name, [entry["command"], *entry["args"]], 60)
        named, expected = restrict(host.family.files, str(world.project))
        await host.run()
        assert plain(host.model.tools()) == expected
    flags = [f"--config={(world.home / it).resolve()}" for it in named]
    listed = world.cli("tools", *flags).stdout
    assert plain(re.findall(r"\w+__\w+", listed)) == expected, listed
