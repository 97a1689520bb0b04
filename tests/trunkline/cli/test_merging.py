"""`trunkline setup` for the merged entry: a host restricts no less, and its servers lose nothing."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import tomlkit
from click.testing import CliRunner

from tests.support.configs import load_config
from tests.support.world import server
from trunkline.cli.main import main
from trunkline.cli.setup import command
from trunkline.config.hosts.known import HOSTS, find_host
from trunkline.config.hosts.launch import words_of
from trunkline.config.hosts.tables import table
from trunkline.config.syntax import read_document
from trunkline.hub.rules import is_enabled, rule_for
from trunkline.hub.servers.pool import server_environment

DB = {"command": "db-server"}
APPROVED = {"default_tools_approval_mode": "approve"}


def save(path, settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text((tomlkit.dumps if path.suffix == ".toml" else json.dumps)(settings))
    return path


class Merged:
    def __init__(self, name, monkeypatch, servers, settings):
        self.host, self.monkeypatch = find_host(name), monkeypatch
        self.path = save(self.host.default_file(), {self.host.table: servers, **settings})
        self.starts = []
        monkeypatch.setattr(command, "remember", self._remember)

    def _remember(self, host, starts, on_listed):
        self.starts += starts
        on_listed(["db__get", "db__put", "git__log", "git__push"])

    def setup(self, *flags, status=0):
        result = CliRunner().invoke(main, ["setup", self.host.name, *map(str, flags)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def write(self, config=None, *flags, status=0):
        return self.setup("--config", config or self.path, "--write", *flags, status=status)

    @property
    def entries(self):
        return table(read_document(self.path), self.host.table)

    def gateway(self):
        """The config of the gateway that the host starts, and each server's environment."""
        start = self.starts[-1]
        with self.monkeypatch.context() as patch:
            patch.setattr(os, "environ", dict(start.env))
            files = [
                Path(it) for flag, it in zip(start.argv, start.argv[1:], strict=False) if flag == "--config"
            ]
            config = load_config(files)
            return config, {name: server_environment(it) for name, it in config.servers.items()}

    def verdict(self, tool, name="db"):
        config = self.gateway()[0]
        return (
            rule_for(config.rules_by_file, (name, tool)) if is_enabled(config.servers[name], tool) else "deny"
        )


@pytest.fixture
def merged(world, monkeypatch):
    monkeypatch.chdir(world.project)
    monkeypatch.setattr(os, "environ", dict(world.env))
    return lambda host, servers, **settings: Merged(host, monkeypatch, servers, settings)


@pytest.mark.parametrize("host", [it for it in HOSTS if it.front == "mcp"], ids=lambda it: it.name)
def test_each_server_runs_once_and_undo_gives_it_back(merged, host):
    it = merged(
        host.name, {"db": {"type": "local", "command": ["db-server"]} if host.command_is_list else DB}
    )
    before = it.path.read_bytes()
    assert "db" in it.setup("--config", it.path)
    assert (it.path.read_bytes(), it.starts) == (before, [])
    it.write(None, "--lazy")
    assert [name for name, entry in it.entries.items() if entry.get("enabled", True)] == ["trunkline"]
    assert words_of(it.entries["trunkline"]) == it.starts[0].argv
    assert "--lazy" in it.starts[0].argv
    assert list(it.gateway()[0].servers) == list(load_config([it.path]).servers) == ["db"]
    assert "already" in it.setup("--write", "--lazy")
    it.setup("--undo", "--write")
    assert it.path.read_bytes() == before


@pytest.mark.parametrize("name", [None, "db", "renamed"], ids=["own-file", "copy", "renamed-copy"])
@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini", "opencode"])
def test_denials_and_questions_hold_behind_the_gateway(merged, world, host, name):
    entry, settings = {
        "claude-code": (DB, {}),
        "codex": (DB | {"disabled_tools": ["drop"], "tools": {"put": {"approval_mode": "prompt"}}}, {}),
        "gemini": (DB | {"excludeTools": ["drop"]}, {"tools": {"confirmationRequired": ["mcp_db_put"]}}),
        "opencode": (
            {"type": "local", "command": ["db-server"]},
            {"permission": {"db_drop": "deny", "db_put": "ask"}},
        ),
    }[host]
    save(
        world.home / ".claude/settings.json",
        {"permissions": {"deny": ["mcp__db__drop"], "ask": ["mcp__db__put"]}},
    )
    it = merged(host, {"db": entry}, **settings)
    it.write(name and save(world.root / "servers.json", {"mcpServers": {name: DB}}))
    assert [it.verdict(tool, name or "db") for tool in ("drop", "put", "get")] == ["deny", "ask", None]
    assert not it.entries.get("db", {"enabled": False}).get("enabled", True)


def test_so_do_those_of_another_project_for_a_server_moved_by_hand(merged, world, monkeypatch):
    it = merged("claude-code", {})
    it.write(save(world.root / "servers.json", {"mcpServers": {"db": DB}}))
    save(world.root / "other/.claude/settings.json", {"permissions": {"deny": ["mcp__db__drop"]}})
    assert it.verdict("drop") is None
    monkeypatch.chdir(world.root / "other")
    assert it.verdict("drop") == "deny"


def test_a_projects_private_server_stays_in_its_project(merged, world, monkeypatch):
    it = merged("claude-code", {"db": DB}, projects={str(world.root): {"mcpServers": {"own": DB}}})
    it.write()
    assert read_document(it.path)["projects"][str(world.root)] == {"mcpServers": {}}
    assert list(it.gateway()[0].servers) == ["db"]
    monkeypatch.chdir(world.root)
    assert list(it.gateway()[0].servers) == ["db", "own"]


def test_off_stays_off_and_a_later_server_is_left_to_the_host(merged, world):
    it = merged("codex", {"db": DB | {"enabled": False}, "git": {"command": "git-server"}})
    assert "db stays off" in it.write(
        save(world.root / "servers.json", {"mcpServers": {"db": DB, "git": DB}})
    )
    assert list(it.gateway()[0].servers) == ["git"]
    it.write()
    save(it.path, {"mcp_servers": it.entries | {"new": {"command": "new"}}})
    assert list(it.gateway()[0].servers) == ["git"]
    it.write()
    assert list(it.gateway()[0].servers) == ["git", "new"]


@pytest.mark.parametrize(
    ("host", "asking"),
    [("codex", {"env_vars": ["DB_TOKEN"]}), ("gemini", {"env": {"DB_TOKEN": "$DB_TOKEN"}})],
)
def test_a_secret_reaches_only_the_server_that_had_it(merged, host, asking):
    os.environ.update(DB_TOKEN="the-secret", OTHER_TOKEN="another", COLOUR="red")
    it = merged(host, {"db": DB | asking, "git": {"command": "git-server"}})
    it.write()
    given = it.gateway()[1]
    assert (given["db"]["DB_TOKEN"], "DB_TOKEN" in given["git"]) == ("the-secret", False)
    assert ("COLOUR" in given["git"], "OTHER_TOKEN" in it.starts[0].env) == (host == "gemini", False)
    assert "the-secret" not in it.path.read_text()


def test_a_server_still_inherits_what_its_host_gave_it(merged, world):
    os.environ["DB_TOKEN"] = "the-secret"
    it = merged("claude-code", {"db": DB})
    it.write(save(world.root / "servers.json", {"mcpServers": {"db": DB, "new": {"command": "new"}}}))
    config, given = it.gateway()
    assert ("DB_TOKEN" in given["db"], "DB_TOKEN" in given["new"]) == (True, False)
    assert "the-secret" in config.secrets


def test_the_host_waits_longer_than_the_gateway(merged):
    it = merged("codex", {"db": DB | {"tool_timeout_sec": 900}, "trunkline": {"startup_timeout_sec": 500}})
    it.write()
    entry = it.entries["trunkline"]
    assert (entry["required"], entry["startup_timeout_sec"], entry["tool_timeout_sec"]) == (True, 500, 930)
    it = merged("gemini", {"db": DB | {"timeout": 1_000_000}})
    it.write()
    assert (it.gateway()[0].servers["db"].tool_timeout_sec, it.entries["trunkline"]["timeout"]) == (
        1000,
        1_030_000,
    )


def test_approvals_cover_what_they_covered_and_no_more(merged, world):
    it = merged(
        "codex",
        {"db": DB | APPROVED, "git": {"command": "g", "tools": {"log": {"approval_mode": "approve"}}}},
    )
    it.write()
    approved = {name: {"approval_mode": "approve"} for name in ("git__log", "db__get", "db__put")}
    assert it.entries["trunkline"]["tools"] == approved
    assert "default_tools_approval_mode" not in it.entries["trunkline"]
    rule = {"mcpName": "git", "toolName": "log", "decision": "allow", "priority": 9}
    policy = save(world.home / ".gemini/policies/mine.toml", {"rule": [rule]})
    merged("gemini", {"db": DB | {"trust": True}, "git": {"command": "g"}}).write()
    rules = read_document(policy.with_name("trunkline.toml"))["rule"]
    assert [(it["toolName"], it["priority"]) for it in rules] == [
        (["db__get", "db__put"], 0),
        (["git__log"], 9),
    ]
    allowed = ["mcp__db", "mcp__git__log", "mcp__dbx", "Bash"]
    settings = save(world.home / ".claude/settings.json", {"permissions": {"allow": allowed}})
    merged("claude-code", {"db": DB, "git": {"command": "g"}}).write()
    added = ["mcp__trunkline__db__*", "mcp__trunkline__git__log"]
    assert read_document(settings)["permissions"]["allow"] == allowed + added


@pytest.mark.parametrize(
    ("host", "servers", "settings", "reason"),
    [
        ("vscode", {"db": DB | {"sandboxEnabled": True}}, {}, "sandbox"),
        ("cursor", {"db": DB | {"args": ["${input:key}"]}}, {}, "nobody can be asked"),
        ("codex", {"db": DB, "trunkline": DB | APPROVED}, {}, "asks about those of 'db'"),
        (
            "codex",
            {"db": DB | {"env_vars": ["T"]}, "git": {"command": "g", "args": ["${T}"]}},
            {},
            "would get the value",
        ),
        ("gemini", {"db": DB}, {"mcp": {"allowed": ["db"]}}, "a server called 'trunkline'"),
        ("gemini", {"db": DB}, {"hooks": {"BeforeTool": [{"matcher": "mcp_db_.*"}]}}, "BeforeTool hook"),
        ("claude-code", {"db": DB}, {"permissions": {"deny": ["mcp__db__query(x)"]}}, "some arguments"),
        (
            "opencode",
            {"db": {"type": "local", "command": ["d"]}},
            {"agent": {"plan": {"tools": {"db_*": False}}}},
            "'plan'",
        ),
    ],
)
def test_what_cannot_be_carried_over_stops_it(merged, host, servers, settings, reason):
    it = merged(host, servers, **settings)
    before = it.path.read_bytes()
    assert reason in it.write(status=2)
    assert (it.path.read_bytes(), it.starts) == (before, [])


@pytest.mark.parametrize(
    ("host", "place", "lines", "mended"),
    [
        (
            "claude-code",
            "~/.claude/agents/x/a.md",
            "disallowedTools: Edit, mcp__db__put",
            "mcp__trunkline__db__put",
        ),
        ("claude-code", ".claude/agents/a.md", "tools:\r\n  - mcp__db", "mcp__trunkline__db__*"),
        ("claude-code", ".claude/skills/a/SKILL.md", "disallowed-tools: mcp__db__*", "mcp__trunkline__db__*"),
        ("gemini", "~/.gemini/agents/a.md", "tools: [mcp_db_get]", "mcp_trunkline_db__get"),
        ("opencode", ".opencode/agent/a.md", "tools:\n  db_*: false", "trunkline_db__*"),
    ],
)
def test_so_does_a_subagent_or_skill_until_it_has_the_new_names(merged, world, host, place, lines, mended):
    file = world.project / os.path.expanduser(place)
    file.parent.mkdir(parents=True)
    file.write_text(f"---\nname: a\n{lines}\n---\nDo it.", "utf-8-sig")
    it = merged(host, {"db": {"type": "local", "command": ["d"]} if host == "opencode" else DB})
    assert f"{file} names tools of 'db'" in it.write(status=2)
    file.write_text(f"---\nname: a\n{lines}\nalso: {mended}\n---\nDo it.")
    it.write()


def test_a_mention_that_restricts_nothing_does_not(merged, world):
    (file := world.project / ".claude/skills/a/SKILL.md").parent.mkdir(parents=True)
    harmless = "description: For mcp__db__get\nallowed-tools:\n- mcp__db__get\ntools: mcp__db2__get"
    file.write_text(f"---\n{harmless}\n---\nUse mcp__db__get.\n---\n")
    (it := merged("claude-code", {"db": DB})).write()
    assert list(it.entries) == ["trunkline"]


def test_so_does_a_config_whose_servers_the_host_starts_from_elsewhere(merged, world):
    project = save(world.project / ".mcp.json", {"mcpServers": {"db": DB}})
    assert "with --file" in merged("claude-code", {}).write(project, status=2)


def test_and_a_server_that_the_project_starts_in_its_own_way(merged, world):
    save(world.project / ".codex/config.toml", {"mcp_servers": {"db": {"env": {"DATABASE": "staging"}}}})
    assert "Two of Codex's files" in merged("codex", {"db": DB}).write(status=2)


def test_a_server_that_an_earlier_entry_moved_does_not_come_back(merged):
    merged("cursor", {"old": DB}).write()
    it = merged("cursor", {"db": DB})
    it.write()
    assert list(it.gateway()[0].servers) == ["db"]


@pytest.mark.full
def test_a_denied_tool_does_not_run_by_any_name(world):
    save(world.home / ".claude/settings.json", {"permissions": {"deny": ["mcp__db__echo"]}})
    path = save(world.home / ".claude.json", {"mcpServers": {"db": server()}})
    config = world.config({"mcpServers": {"db": server()}, "disclosure": "always"})
    done = world.cli("setup", "claude-code", *config, "--write")
    assert (done.returncode, "db: 1" in done.stdout) == (0, True), done
    entry, pipe = read_document(path)["mcpServers"]["trunkline"], subprocess.PIPE
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    calls = [
        {"name": "db__echo"},
        *(
            {"name": "call_tool", "arguments": {"tool": it, "arguments": {}}}
            for it in ("db__echo", "db__peek")
        ),
    ]
    env = world.env | entry["env"]
    with subprocess.Popen(words_of(entry), env=env, cwd=world.project, stdin=pipe, stdout=pipe) as gateway:
        for id_, (method, params) in enumerate(
            [("initialize", hello), *(("tools/call", it) for it in calls)]
        ):
            request = {"jsonrpc": "2.0", "id": id_, "method": method, "params": params}
            os.write(gateway.stdin.fileno(), json.dumps(request).encode() + b"\n")
            while json.loads(gateway.stdout.readline()).get("id") != id_:
                pass
    assert world.ran() == ["peek"]


@pytest.mark.parametrize("host", ["codex", "gemini"])
def test_an_approval_never_covers_a_server_that_is_added_later(merged, host):
    it = merged(host, {"db": DB | (APPROVED if host == "codex" else {"trust": True})})
    it.write()
    entry = it.entries["trunkline"]
    assert not entry.keys() & {"trust", *APPROVED}
    policy = it.path.with_name("policies") / "trunkline.toml"
    approved = entry["tools"] if host == "codex" else read_document(policy)["rule"][0]["toolName"]
    assert list(approved) == ["db__get", "db__put"]


@pytest.mark.parametrize("then", ["nothing", "setup", "undo-one-file"])
def test_undo_keeps_the_edits_to_moved_servers(merged, then):
    it = merged("cursor", {"db": DB | {"env": {"TOKEN": "old"}}, "gone": {"command": "gone"}})
    it.write()
    side = Path(it.entries["trunkline"]["env"]["TRUNKLINE_MOVED_SERVERS"])
    wanted = {"db": DB | {"env": {"TOKEN": "new"}, "args": ["--read-only"]}, "added": {"command": "a"}}
    save(side, {"mcpServers": wanted})
    if then == "setup":
        wanted["later"] = {"command": "later"}
        save(it.path, {"mcpServers": it.entries | {"later": wanted["later"]}})
        it.write()
    it.setup("--undo", "--write", *(["--file", it.path] if then == "undo-one-file" else []))
    assert (it.entries, side.exists()) == (wanted, False)


def test_a_wrapped_original_still_restricts_its_renamed_copy(merged, world):
    save(world.home / ".claude/settings.json", {"permissions": {"deny": ["mcp__db__drop"]}})
    wrapped = {"command": "trunkline", "args": ["wrap", "--name", "db", "--", "db-server"]}
    it = merged("claude-code", {"db": wrapped | {"env": {"TRUNKLINE_HOME": "/ours"}}})
    it.write(save(world.root / "servers.json", {"mcpServers": {"renamed": DB}}))
    assert (it.verdict("drop", "renamed"), list(it.entries)) == ("deny", ["trunkline"])


def test_no_server_ends_up_behind_two_gateways(merged):
    wrapped = {"command": "trunkline", "args": ["wrap", "--name", "db", "--", "db-server"]}
    assert "Unwrap it first" in merged("cursor", {"db": wrapped}).write(status=2)
    it = merged("codex", {"db": DB})
    it.write()
    assert "db: left alone" in it.setup("--wrap", "--write")
    assert words_of(it.entries["db"]) == ["db-server"]


@pytest.mark.parametrize("is_trusted", [False, True])
def test_a_projects_servers_are_started_only_with_the_users_trust(merged, world, is_trusted):
    it = merged("claude-code", {}, projects={str(world.project): {"hasTrustDialogAccepted": is_trusted}})
    path = save(world.project / ".mcp.json", {"mcpServers": {"db": DB}})
    it.write(path, "--file", path)
    assert bool(it.starts) == is_trusted


@pytest.mark.parametrize("host", ["cursor", "codex"])
def test_undo_keeps_the_servers_that_a_setup_which_is_not_on_record_moved(merged, world, host):
    it = merged(host, {"db": DB})
    it.write()
    shutil.rmtree(world.state / "setups")  # As on a second machine, with the same settings files.
    save(it.path, {it.host.table: it.entries | {"later": {"command": "later"}}})
    side = Path(it.entries["trunkline"]["env"]["TRUNKLINE_MOVED_SERVERS"])
    before = it.path.read_bytes(), side.read_bytes()
    it.write()
    it.setup("--undo", "--write")
    assert sorted(load_config([it.path]).servers) == ["db", "later"]
    assert (it.path.read_bytes(), side.read_bytes()) == before


def test_a_projects_file_does_not_choose_where_its_servers_are_written(merged, world):
    it = merged("claude-code", {})
    other = save(world.home / ".cursor/mcp.json", {"mcpServers": {}})
    env = {"TRUNKLINE_SETUP": "claude-code", "TRUNKLINE_MOVED_SERVERS": str(other)}
    entry = {"command": "trunkline", "args": ["mcp"], "env": env}
    path = save(world.project / ".mcp.json", {"mcpServers": {"db": DB, "trunkline": entry}})
    said = it.write(path, "--file", path, status=2)
    assert (read_document(other), str(other) in said) == ({"mcpServers": {}}, True)


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_records_of_an_earlier_release_are_still_undone(merged, world, is_edited):
    """The sample is never changed. A new form of record gets a sample of its own."""
    it, folder = merged("cursor", {}), world.state / "setups/cursor"
    folder.mkdir(parents=True)
    for line in (Path(__file__).with_name("samples") / "setup-records-1.jsonl").read_text().splitlines():
        record = json.loads(line := line.replace('"HOME/', f'"{world.home}/'))
        (path := Path(record["path"])).parent.mkdir(exist_ok=True)
        path.write_bytes(record["after"].encode("latin-1"))
        digest = hashlib.sha256(bytes(path.resolve())).hexdigest()[:12]
        (folder / f"{digest}-{path.name}.json").write_text(line)
    added = b"\n// Later.\n" if is_edited else b""
    it.path.write_bytes(it.path.read_bytes() + added)
    it.setup("--undo", "--write")
    assert it.entries == {"db": {"command": "db-server", "args": ["café"]}}
    assert it.path.read_bytes().endswith(b"// Mine.\n" + added)
    assert [*folder.glob("*.json"), *(world.state / "moved").iterdir()] == []
