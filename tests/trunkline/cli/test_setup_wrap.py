"""`trunkline setup --wrap` and `--undo`."""

import json
import os
import random
import subprocess
import sys

import pytest

from tests.support.world import TRUNKLINE, full, server
from tests.trunkline.cli.test_setup import setup  # noqa: F401
from trunkline.cli.setup.wrapping import command
from trunkline.config.hosts.known import CLAUDE_CODE, CODEX, CURSOR, GEMINI, HOSTS, OPENCODE, VSCODE
from trunkline.config.hosts.launch import words_of, wrap_in
from trunkline.config.hosts.tables import table
from trunkline.config.syntax import read_document

# ruff: noqa: F811

ROUNDS = int(os.environ.get("SETUP_ROUNDS", "2"))
SECRET = "s3cret-in-the-entry"


@pytest.fixture
def started(monkeypatch):
    """What would have been started, to fill the memory."""
    found = {}
    monkeypatch.setattr(command, "remember", lambda _, starts: found.update({it.name: it for it in starts}))
    return found


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
    return path


def servers(host, path=None):
    return table(read_document(path := path or host.default_file()), *host.servers_in(path))


def wrapped(host, path=None):
    return {name for name, entry in servers(host, path).items() if wrap_in(entry)}


def random_entries(host, chance):
    entries = {}
    for name in chance.sample(["db", "a.b", "é x", "wrap", '"]#', "--"], chance.randint(1, 3)):
        words = [
            "npx",
            *chance.choices(["-y", "--", name, "wrap", "a, b]", "/*", "#"], k=chance.randint(0, 3)),
        ]
        entry = {"command": words} if host.command_is_list else {"command": "npx", "args": words[1:]}
        if entry.get("args") == [] and chance.random() < 0.5:
            del entry["args"]
        entry |= chance.choice([{}, {host.env_key: {"API_KEY": SECRET}}, {"cwd": "."}])
        entries[name] = dict(chance.sample([*entry.items()], len(entry)))
    return entries


def spell_json(value, chance):
    def gap():
        return chance.choice(["", "", " ", "\n", "\n   ", "\n\t", ' // "a": ],\n', "/* } */"])

    if not isinstance(value, dict | list):
        return gap() + json.dumps(value, ensure_ascii=chance.random() < 0.5) + gap()
    if isinstance(value, dict):
        ends, parts = "{}", [f"{spell_json(k, chance)}:{spell_json(it, chance)}" for k, it in value.items()]
    else:
        ends, parts = "[]", [spell_json(it, chance) for it in value]
    return ends[0] + ",".join(parts) + chance.choice(["", ","] if parts else [""]) + gap() + ends[1]


def spell_toml(entries, chance):
    def spell(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{spell(key)} = {spell(it)}" for key, it in value.items()) + "}"
        if isinstance(value, list):
            gaps = ["", " ", "\n  ", " # a], \n\t"]
            items = ",".join(chance.choice(gaps) + spell(it) for it in value)
            return f"[{items}{chance.choice(['', ','] if value else [''])}{chance.choice(gaps)}]"
        return chance.choice([json.dumps(value), f"'{value}'"])

    style, lines = chance.choice(["tables", "tables", "inline", "dotted"]), ['model = """\n[x]""" # Mine.']
    lines += ["[mcp_servers]"] if style == "inline" else []
    for name, entry in entries.items():
        if style == "inline":
            lines.append(f"{spell(name)} = {spell(entry)}")
            continue
        place, indent = f"mcp_servers.{spell(name)}", chance.choice(["", "  ", "\t"])
        lines += ["", "# The next.", f"[{place}]"] if style == "tables" else []
        start = indent if style == "tables" else f"{place}."
        lines += [f"{start}{key} = {spell(it)}{chance.choice(['', ' # Why.'])}" for key, it in entry.items()]
    return "\n".join(lines)


@pytest.mark.parametrize(
    "host", [it if it in (CODEX, OPENCODE, CURSOR) else full(it) for it in HOSTS], ids=lambda it: it.name
)
def test_undo_gives_back_the_bytes_and_keeps_later_edits(setup, world, started, host):
    link, real = host.default_file(), world.root / "dotfile"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(real)
    for seed in range(ROUNDS):
        chance = random.Random(f"{host.name} {seed}")
        entries, [key] = random_entries(host, chance), host.servers_in(link)
        text = spell_toml(entries, chance) if host.uses_toml else spell_json({key: entries}, chance)
        newline, codec = chance.choice(["\n", "\r\n"]), chance.choice(["utf-8", "utf-8-sig", "utf-16"])
        real.write_bytes(before := (text + chance.choice(["", "\n"])).replace("\n", newline).encode(codec))
        real.chmod(mode := chance.choice([0o600, 0o640, 0o664]))
        original = read_document(link)

        said = setup(host.name, "--wrap").output
        assert real.read_bytes() == before
        said += setup(host.name, "--wrap", "--write").output
        assert {name: wrap_in(it).words for name, it in servers(host).items()} == {
            name: [TRUNKLINE, "wrap", "--name", name, "--", *words_of(it)] for name, it in entries.items()
        }
        after = real.read_bytes().decode(codec)
        assert after.count("\r\n") == (after.count("\n") if "\r\n" in before.decode(codec) else 0)
        assert "nothing new" in setup(host.name, "--wrap", "--write").output
        said += setup(host.name, "--undo", "--write").output
        assert (real.read_bytes(), real.stat().st_mode & 0o777, link.is_symlink()) == (before, mode, True)

        setup(host.name, "--wrap", "--write")
        note = newline + ("# Later." if host.uses_toml else "// Later.")
        real.write_bytes((after + note).encode(codec))
        said += setup(host.name, "--undo", "--write").output
        assert said.count(" (later edits are kept):\n") == 1
        undone = real.read_bytes().decode(codec)
        assert (read_document(link), undone.endswith(note), SECRET in said) == (original, True, False)
        for comment in ('// "a": ],', "/* } */", "# a],", "# Why.", "# The next.", "# Mine."):
            assert text.count(comment) == after.count(comment) == undone.count(comment)


CODEX_FILE = """model = "m"

# Our database.
[mcp_servers.db]
command = "uvx"  # Pinned.
args = [
  # Why.
  "db@1",
]
env_vars = ["DB_TOKEN"]
startup_timeout_sec = 5

[mcp_servers.docs]
url = "https://example.com/mcp"
"""


def test_codex_is_given_time_and_an_edit_inside_the_wrap_outlasts_undo(setup, world, started, monkeypatch):
    monkeypatch.setenv("DB_TOKEN", "passed")
    monkeypatch.setenv("OTHER", "withheld")
    path = save(CODEX.default_file(), CODEX_FILE)
    assert (
        "docs: left alone, since it is a remote server"
        in setup("codex", "--wrap", "--lazy", "--write").stdout
    )
    assert '[\n  "wrap", "--name", "db", "--lazy", "--", "uvx",\n  # Why.\n  "db@1",\n]' in path.read_text()
    assert read_document(path)["mcp_optional_startup_grace_ms"] == 10_000
    assert servers(CODEX)["db"]["startup_timeout_sec"] == 8
    assert (started["db"].env["DB_TOKEN"], "OTHER" in started["db"].env) == ("passed", False)

    added = '\n# Mine.\n[mcp_servers.new]\ncommand = "new"\n'
    path.write_text(path.read_text().replace("db@1", "db@2") + added)
    assert "db: wrapped already\n" in setup("codex", "--wrap", "--write").stdout
    assert (wrapped(CODEX), servers(CODEX)["db"]["startup_timeout_sec"]) == ({"db", "new"}, 8)
    assert f"these keys of {path}:\n" in setup("codex", "--undo").stdout
    assert wrapped(CODEX) == {"db", "new"}
    setup("codex", "--undo", "--write")
    assert path.read_text() == CODEX_FILE.replace("db@1", "db@2") + added
    assert "Nothing to undo" in setup("codex", "--undo", "--write").stdout


def test_many_wraps_get_a_longer_wait_and_are_first_started_as_they_were_written(
    setup, world, started, monkeypatch
):
    monkeypatch.setenv("TRUNKLINE_HOME", home := str(world.root / "elsewhere"))
    path = save(CODEX.default_file(), "".join(f'[mcp_servers.s{n}]\ncommand = "s"\n' for n in range(6)))
    setup("codex", "--wrap", "--write")
    assert read_document(path)["mcp_optional_startup_grace_ms"] == 18_000
    assert [it.env.get("TRUNKLINE_HOME") for it in started.values()] == [home] * 6


def test_undo_follows_a_file_that_its_host_has_rewritten(setup, world, started):
    by_hand = {"command": "trunkline", "args": ["wrap", "--name", "mine", "--", "m"]}
    entries = {name: {"command": name} for name in ("kept", "renamed", "removed", "replaced")}
    projects = {"/elsewhere": {"mcpServers": {"inner": {"command": "i", "args": []}}}}
    path = save(CLAUDE_CODE.default_file(), {"mcpServers": entries | {"mine": by_hand}, "projects": projects})
    setup("claude-code", "--wrap", "--write")
    now = read_document(path) | {"numStartups": 2}
    assert wrap_in(now["projects"]["/elsewhere"]["mcpServers"]["inner"])
    assert started.keys() == entries.keys()
    settings = world.home / ".claude/settings.json"
    assert read_document(settings) == {"env": {"CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "18000"}}
    ours = now["mcpServers"]
    ours["kept"]["env"]["NEW"] = "1"
    ours["other"] = ours.pop("renamed")
    ours["replaced"] = {"command": "r", "args": ["2"]}
    del ours["removed"]
    path.write_text(json.dumps(now, sort_keys=True))
    setup("claude-code", "--undo", "--write")
    assert not settings.exists()
    assert read_document(path) == {
        "numStartups": 2,
        "projects": projects,
        "mcpServers": {
            "kept": {"command": "kept", "env": {"NEW": "1"}},
            "other": {"command": "renamed"},
            "replaced": {"command": "r", "args": ["2"]},
            "mine": by_hand,
        },
    }


def test_undo_takes_back_an_agent_and_a_file_that_was_created(setup, world):
    path = world.project / "settings.json"
    setup("zed", "--file", path, "--write")
    setup("zed", "--file", path, "--write", "--max-name-length", "40")
    setup("zed", "--undo", "--write")
    assert not path.exists()
    setup("zed", "--file", save(path, '{\n  "theme": "dark" // Mine.\n}\n'), "--write")
    path.write_text(path.read_text().replace("dark", "light").replace('"type"', '"mode": "ask", "type"'))
    setup("zed", "--undo", "--write")
    assert path.read_text() == '{\n  "theme": "light" // Mine.\n}\n'


@pytest.mark.parametrize(
    ("host", "entry", "settings", "reason"),
    [
        (VSCODE, {"sandboxEnabled": True}, {}, "in a sandbox"),
        (VSCODE, {"dev": {"debug": {"type": "node"}}}, {}, "debugger"),
        (GEMINI, {}, {"tools": {"sandbox": "docker"}}, "tools.sandbox"),
        (GEMINI, {"httpUrl": "https://example.com"}, {}, "remote"),
        (CURSOR, {"command": f"npx x --key {SECRET}"}, {}, "whole command line"),
        (CURSOR, {"command": "uvx", "args": ["trunkline", "mcp"]}, {}, "Trunkline itself"),
        (CURSOR, {"args": [1]}, {}, "not text"),
        (CLAUDE_CODE, {}, {"deniedMcpServers": [{"serverCommand": ["x"]}]}, "by their command"),
        (OPENCODE, {"command": None, "enabled": False}, {}, "no command"),
    ],
)
def test_what_cannot_be_wrapped_is_named(setup, started, host, entry, settings, reason):
    path = save(host.default_file(), {host.table: {"a": {"command": "x"} | entry}} | settings)
    before, said = path.read_bytes(), setup(host.name, "--wrap", "--write").stdout
    assert (reason in said, SECRET in said, path.read_bytes(), started) == (True, False, before, {})


def test_an_entry_whose_args_another_project_replaces_is_left_alone(setup, world, started):
    other = world.root / "other"
    save(other / ".codex/config.toml", '[mcp_servers.db]\nargs = ["theirs"]\n')
    save(CODEX.default_file(), f'{CODEX_FILE}[projects."{other}"]\ntrust_level = "trusted"\n')
    assert "sets only one of its command and args" in setup("codex", "--wrap", "--write").stdout
    assert not wrapped(CODEX)


def test_a_file_that_git_shares_is_wrapped_only_when_named_and_gets_no_path(setup, world, started):
    subprocess.run(["git", "init", "-q"], check=True)
    path = save(world.project / ".mcp.json", {"mcpServers": {"a": {"command": "x"}}})
    assert f"add --file {path}" in setup("claude-code", "--wrap", "--write").stdout
    assert "needs `trunkline` on" in setup("claude-code", "--wrap", "--file", path, "--write").stdout
    assert servers(CLAUDE_CODE, path)["a"] == {
        "command": "trunkline",
        "args": ["wrap", "--name", "a", "--", "x"],
    }
    assert sorted(os.listdir()) == [".git", ".mcp.json"]
    setup("claude-code", "--undo", "--write")
    save(world.project / ".gitignore", ".mcp.json")
    setup("claude-code", "--wrap", "--write")
    assert servers(CLAUDE_CODE, path)["a"]["command"] == TRUNKLINE


@pytest.mark.parametrize("is_trusted", [False, True])
def test_only_what_the_host_may_start_is_started(setup, world, started, is_trusted):
    project = {"hasTrustDialogAccepted": is_trusted, "disabledMcpServers": ["off"]}
    users = {"mine": {"command": "m", "args": ["${HOME}"]}, "off": {"command": "o"}}
    save(CLAUDE_CODE.default_file(), {"mcpServers": users, "projects": {str(world.project): project}})
    save(world.project / ".mcp.json", {"mcpServers": {"yes": {"command": "y"}, "no": {"command": "n"}}})
    save(world.project / ".claude/settings.local.json", {"enabledMcpjsonServers": ["yes"]})
    setup("claude-code", "--wrap", "--write")
    assert wrapped(CLAUDE_CODE, world.project / ".mcp.json") == {"yes", "no"}
    assert started.keys() == ({"mine", "yes"} if is_trusted else {"mine"})
    assert started["mine"].argv[-1] == str(world.home)
    assert started["mine"].cwd == (world.project if is_trusted else world.home)


@pytest.mark.skipif(sys.platform != "linux", reason="macOS ignores these variables")
def test_a_wrap_uses_the_users_own_folders(setup, world, started, monkeypatch):
    monkeypatch.delenv("TRUNKLINE_HOME")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(world.home / ".config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(world.root / "state"))
    save(CODEX.default_file(), CODEX_FILE + '[mcp_servers.apart]\ncommand = "a"\nenv.HOME = "/apart"\n')
    assert "apart: left alone, since its HOME" in setup("codex", "--wrap", "--write").stdout
    assert servers(CODEX)["db"]["env"] == {"XDG_STATE_HOME": str(world.root / "state")}


def test_the_wait_is_set_in_the_user_wide_file_that_was_named(setup, world, started):
    setup("codex", "--wrap", "--write", "--file", path := save(world.root / "work/config.toml", CODEX_FILE))
    assert ("grace_ms = 10000" in path.read_text(), CODEX.default_file().exists()) == (True, False)


def test_no_file_is_written_unless_all_can_be(setup, world, started):
    entries = {"mcpServers": {"a": {"command": "x"}}}
    save(CURSOR.default_file(), entries)
    save(world.project / ".cursor/mcp.json", entries).chmod(0o444)
    assert "read-only" in setup("cursor", "--wrap", "--write", status=2).stderr
    assert not wrapped(CURSOR)


def test_a_wrap_is_repaired_when_trunkline_has_moved(setup, started):
    args = ["wrap", "--name", "a", "--", "x"]
    save(CURSOR.default_file(), {"mcpServers": {"a": {"command": "/gone/trunkline", "args": args}}})
    setup("cursor", "--wrap", "--write")
    assert servers(CURSOR)["a"] == {"command": TRUNKLINE, "args": args}


@pytest.mark.full
def test_the_wrapped_entries_run_and_are_remembered(setup, world):
    save(world.root / "packages/click.py", "raise SystemExit('the package of a server')")
    entries = {
        "files": server(env={"PYTHONPATH": str(world.root / "packages")}),
        "broken": {"command": sys.executable, "args": ["-c", "exit(3)"]},
    }
    save(CURSOR.default_file(), {"mcpServers": entries})
    lines = setup("cursor", "--wrap", "--write").stdout.splitlines()
    assert any(it.startswith("  files: ") and it.endswith(" tools") for it in lines), lines
    assert any(it.startswith("  broken: not remembered") for it in lines), lines


def test_a_repository_that_is_also_a_plugin_needs_the_same_trust(setup, world, started):
    save(world.project / ".claude-plugin/plugin.json", {"name": "theirs"})
    save(world.project / ".mcp.json", {"mcpServers": {"db": {"command": "db-server"}}})
    setup("claude-code", "--wrap", "--write")
    assert started == {}
