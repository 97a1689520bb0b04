"""`trunkline setup`: the entry that it makes, and that nothing else in a host's file changes."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.configs import load_config
from tests.support.world import BIN, TRUNKLINE, server, tool
from trunkline.cli.main import main
from trunkline.cli.setup.editing import jsonc
from trunkline.cli.setup.editing.files import SettingsFile, write_files
from trunkline.config.errors import ConfigError
from trunkline.config.hosts.known import HOSTS, find_host
from trunkline.config.syntax import parse_json, read_document

SAMPLES = Path(__file__).parents[1] / "config/samples"
COMMENTED = """// Mine. "mcpServers": {}
{
\t"url": "https://example.com/*", /* } */
\t"mcpServers": {
\t\t"files": {"command": "files", "args": ["é", 1.0e0,],} // Last.
\t},
}
"""


@pytest.fixture
def setup(world, monkeypatch):
    monkeypatch.chdir(world.project)
    env = dict.fromkeys(("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR")) | world.env
    for name, value in env.items():
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)

    def invoke(*arguments, status=0):
        result = CliRunner().invoke(main, ["setup", *map(str, arguments)], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


def entry_in(path, host):
    found = read_document(path)
    for key in find_host(host).place_in(path):
        found = found[key]
    return found


def is_only_added_to(before, after):
    remaining = iter(after)
    return all(byte in remaining for byte in before)


@pytest.mark.skipif(sys.platform != "linux", reason="these are the folders on Linux")
@pytest.mark.parametrize(
    ("host", "file", "table", "ending"),
    [
        ("Zed", ".config/zed/settings.json", "agent_servers", "acp"),
        ("PyCharm", ".jetbrains/acp.json", "agent_servers", "acp"),
        ("Claude Desktop", ".config/Claude/claude_desktop_config.json", "mcpServers", "48"),
        ("claude_code", ".claude.json", "mcpServers", "48"),
        ("cursor", ".cursor/mcp.json", "mcpServers", "50"),
        ("VS-Code", ".config/Code/User/mcp.json", "servers", "46"),
        ("codex", ".codex/config.toml", "mcp_servers", "48"),
    ],
)
def test_it_prints_what_it_would_write_and_writes_it_once(setup, world, host, file, table, ending):
    path, printed = world.home / file, setup(host).stdout
    assert not path.exists()
    assert "Created" in setup(host, "--write").stdout
    [entry] = read_document(path)[table].values()
    assert (path.read_text(), entry["command"], entry["args"][-1]) == (printed, TRUNKLINE, ending)
    assert "already" in setup(host, "--write").stdout
    assert (path.read_text(), {*path.parent.iterdir()} - {world.state}) == (printed, {path})


def test_every_path_is_absolute(setup, world, monkeypatch):
    monkeypatch.setenv("PATH", f".:{BIN}:/nowhere:{BIN}/")
    for name in ("my agent.py", "serve", "servers.json"):
        (world.project / name).touch()
    flags = ("--engine", "acp", "--engine-command", "python 'my agent.py' serve", "--config", "servers.json")
    entry = json.loads(setup("zed", *flags).stdout)["agent_servers"]["Trunkline"]
    command = shlex.join([str(BIN / "python"), str(world.project / "my agent.py"), "serve"])
    assert entry["args"] == ["acp", *flags[:3], command, "--config", str(world.project / "servers.json")]
    assert (entry["type"], entry["env"]["PATH"]) == ("custom", f"{BIN}:/bin:/usr/bin")
    assert f'"--engine-command", "{BIN}/symphony"]' in setup("zed", "--engine", "symphony").stdout


def test_a_missing_engine_is_named_and_a_lower_name_limit_is_kept(setup, world):
    assert (
        "'./gone' was not found"
        in setup("zed", *world.config({"engines": {"openseek": {"command": "./gone"}}})).stderr
    )
    assert '"--max-name-length", "30"' in setup("cursor", *world.config({"max_name_length": 30})).stdout


@pytest.mark.parametrize(
    "before",
    [
        COMMENTED.encode(),
        COMMENTED.replace("\n", "\r\n").encode("utf-8-sig"),
        ("\ufeff" + COMMENTED).encode("utf-16-be"),
        b'{"theme":"dark","mcpServers":{"a":{}}}',
        b'{\n    "theme": "dark"  \n    // The end.\n}',
        b"{ /* Nothing yet. */ }",
    ],
    ids=["comments", "bom-crlf", "utf-16", "one-line", "no-table", "empty"],
)
def test_nothing_but_the_entry_changes_in_json(setup, world, before):
    path = world.project / "mcp.json"
    path.write_bytes(before)
    expected = read_document(path)
    setup("cursor", "--file", path, "--write")
    expected.setdefault("mcpServers", {})["trunkline"] = entry_in(path, "cursor")
    after = path.read_bytes()
    assert read_document(path) == expected
    assert is_only_added_to(before, after)
    assert after.count(b"\r\n") == (after.count(b"\n") if b"\r\n" in before else 0)
    assert [it.read_bytes() for it in world.state.glob("setups/cursor/*.bak")] == [before]
    setup("cursor", "--undo", "--write")
    assert path.read_bytes() == before


def test_the_entry_follows_the_files_layout():
    added = '\t\t"files": {"command": "files", "args": ["é", 1.0e0,],}, // Last.\n'
    added += '\t\t"new": {\n\t\t\t"a": [1]\n\t\t}\n'
    lines = COMMENTED.splitlines(keepends=True)
    assert jsonc.set_value(COMMENTED, ["mcpServers", "new"], {"a": [1]}) == "".join(
        [*lines[:4], added, *lines[5:]]
    )


@settings(max_examples=60)
@given(st.data())
def test_a_value_is_set_whatever_lies_between_the_tokens(data):
    gaps = st.sampled_from(["", " ", "\n", "\r\n\t", ' // "a": },\n', '/* "\n} */'])
    keys = st.sampled_from(["a", "b", '"}//'])
    values = st.recursive(
        st.sampled_from([1, None, "/*", [{}]]), lambda it: st.dictionaries(keys, it), max_leaves=5
    )

    def spell(value):
        if not isinstance(value, dict):
            return data.draw(gaps) + json.dumps(value) + data.draw(gaps)
        members = ",".join(f"{spell(key)}:{spell(it)}" for key, it in value.items())
        return "{" + members + ("," if value and data.draw(st.booleans()) else "") + data.draw(gaps) + "}"

    before = data.draw(st.dictionaries(keys, values))
    text = jsonc.set_value(spell(before), ["a", "b"], {"c": ["d"]})
    kept = before["a"] if isinstance(before.get("a"), dict) else {}
    assert parse_json(text) == before | {"a": kept | {"b": {"c": ["d"]}}}


@pytest.mark.parametrize(
    "before",
    [
        (SAMPLES / "codex.toml").read_bytes(),
        b'\xef\xbb\xbf# Mine.\r\n[mcp_servers.a]\r\ncommand = "a" # Why.\r\n\r\n# Tui.\r\n[tui]\r\nx = 1',
        b'[mcp_servers.a]\ncommand = "a"\n[tui]\nx = 1\n[mcp_servers.b]\ncommand = "b"\n',
        b'mcp_servers = { a = { command = "a" } }\nmodel = "m"\n',
        b'mcp_servers.a.command = "a"\nmodel = "m"\n',
    ],
    ids=["sample", "bom-crlf", "scattered", "inline", "dotted"],
)
def test_nothing_but_the_entry_changes_in_toml(setup, world, before):
    path = world.project / "config.toml"
    path.write_bytes(before)
    expected = read_document(path)
    setup("codex", "--file", path, "--write")
    setup("codex", "--file", path, "--write", "--max-name-length", "40")
    expected["mcp_servers"]["trunkline"] = entry_in(path, "codex")
    after = path.read_bytes()
    assert after.startswith(before) or b"mcp_servers = {" in before
    assert read_document(path) == expected
    assert is_only_added_to(before, after)
    assert after.count(b"\r\n") == (after.count(b"\n") if b"\r\n" in before else 0)


def test_an_update_keeps_the_users_additions_the_link_the_mode_and_a_private_backup(setup, world):
    real, link = world.home / "dotfile", world.project / "mcp.json"
    before = (
        '{"mcpServers": {"trunkline": {"command": "old", /* Mine. */ "env": {"KEY": "k"}, "timeout": 5}}}'
    )
    real.write_text(before)
    real.chmod(0o640)
    link.symlink_to(real)
    setup("cursor", "--file", link, "--write")
    last = real.read_text()
    setup("cursor", "--file", link, "--write", "--max-name-length", "40")
    entry, [backup] = entry_in(real, "cursor"), world.state.glob("setups/cursor/*.bak")
    assert (entry["command"], entry["args"][-1], entry["env"]["KEY"], entry["timeout"]) == (
        TRUNKLINE,
        "40",
        "k",
        5,
    )
    assert "/* Mine. */" in real.read_text()
    assert (link.readlink(), backup.read_text()) == (real, last)
    assert {it.stat().st_mode & 0o777 for it in backup.parent.iterdir()} == {0o600}
    assert os.listdir(world.project) == ["mcp.json"]
    setup("cursor", "--undo", "--write")
    assert (link.readlink(), real.read_text(), real.stat().st_mode & 0o777) == (real, before, 0o640)


@pytest.mark.parametrize(
    ("arguments", "text", "mode", "message"),
    [
        (["cursor"], '{\n"a": 1 "b"}', 0o644, "line 2"),
        (["cursor"], '{"mcpServers": ["a"]}', 0o644, "mcpServers is not a table"),
        (["cursor"], "{}", 0o444, "read-only"),
        (["codex"], "{}", 0o644, "Codex reads TOML"),
        (["claude"], "{}", 0o644, "Give one of: claude-desktop, claude-code."),
        (["zed", "--engine", "nope"], "{}", 0o644, "There is no engine 'nope'"),
        (["cursor", "--config", "gone.json"], "{}", 0o644, "gone.json: No such file"),
    ],
)
def test_a_mistake_is_named_and_the_file_is_untouched(setup, world, arguments, text, mode, message):
    path = world.project / "mcp.json"
    path.write_text(text)
    path.chmod(mode)
    assert message in setup(*arguments, "--file", path, "--write", status=2).stderr
    assert (path.read_text(), os.listdir(world.project)) == (text, ["mcp.json"])


def test_what_the_host_saves_meanwhile_is_not_overwritten(setup, world):
    path = world.project / "mcp.json"
    (file := SettingsFile(path)).merge(["a"], {"b": 1})
    path.write_bytes(b"theirs")
    with pytest.raises(ConfigError, match="changed by another program"):
        next(write_files(find_host("cursor"), [file]))
    assert path.read_bytes() == b"theirs"


@pytest.mark.parametrize("host", [it for it in HOSTS if it.front == "mcp"], ids=lambda it: it.name)
def test_a_gateway_never_starts_the_entry(setup, host):
    for flags in (["--config", host.default_file()], []):
        setup(host.name, "--write", *flags)
        assert load_config([host.default_file()]).servers == {}


def test_nor_a_handwritten_one_in_the_users_own_config(setup, world):
    world.state.mkdir()
    entry = {"command": TRUNKLINE, "args": ["mcp"], "env": {"TRUNKLINE_HOME": str(world.state)}}
    (world.state / "config.json").write_text(json.dumps({"mcpServers": {"itself": entry}}))
    assert load_config([]).servers == {}


def test_the_entry_runs_with_no_environment_and_its_names_fit_the_host(setup, world):
    files = server("--tools", world.write_json("tools.json", [tool("long" * 20)]))
    path = Path(world.write_json("mcp.json", {"mcpServers": {"files": files | {"command": "python"}}}))
    setup("cursor", "--file", path, "--config", path, "--write")
    entry, pipe = entry_in(path, "cursor"), subprocess.PIPE
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    with subprocess.Popen(
        [entry["command"], *entry["args"]], env=entry["env"], stdin=pipe, stdout=pipe
    ) as gateway:
        for method, params in (("initialize", hello), ("tools/list", {})):
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            os.write(gateway.stdin.fileno(), json.dumps(request).encode() + b"\n")
            answer = json.loads(gateway.stdout.readline())
    assert [len(it["name"]) for it in answer["result"]["tools"]] == [50]


@pytest.mark.parametrize("host", [it.name for it in HOSTS])
def test_a_second_run_keeps_every_flag(setup, world, host):
    flags = ("--engine", "symphony", "--engine-command", "symphony --model m", "--max-name-length", "60")
    setup(host, *flags, *world.config({"max_name_length": 30}), "--write")
    for again in ((), flags[:2]):
        assert "already" in setup(host, *again, "--write").stdout
        assert setup(host, *again).stdout == find_host(host).default_file().read_text()


def test_a_typed_flag_replaces_only_its_own_kind(setup, world):
    config = world.write_json("mine.json", {"clients": {"ci": {"token": "${ONLY_IN_THE_ENTRY}"}}})
    own = ["--log-level=info", "--trace", "/t"]
    earlier = {
        "command": "uvx",
        "args": ["trunkline", "acp", *own, "--engine=symphony", "--engine-command", "/moved/symphony -x"],
        "env": {"ONLY_IN_THE_ENTRY": "a-long-token", "PATH": str(world.project)},
        "default_mode": "ask",
    }
    earlier["args"] += [f"--config={config}", "--config", "${workspaceFolder}/a.json"]
    path = Path(world.write_json("zed.json", {"agent_servers": {"Trunkline": earlier}}))

    def again(*flags):
        said = setup("zed", "--file", path, "--write", *flags).stderr
        entry = entry_in(path, "zed")
        assert (entry["args"][-3:], entry["default_mode"]) == (own, "ask")
        assert entry["env"]["ONLY_IN_THE_ENTRY"] == "a-long-token"
        assert entry["env"]["PATH"].endswith(f":{world.project}")
        return entry["args"][1:-3], said

    configs = ["--config", config, "--config", "${workspaceFolder}/a.json"]
    assert again()[0] == ["--engine", "symphony", "--engine-command", f"{BIN}/symphony -x", *configs]
    python = ["--engine", "symphony", "--engine-command", f"{BIN}/python"]
    assert again("--engine-command", "python")[0] == [*python, *configs]
    flags, said = again(*configs[:2])
    assert (flags, "had --config ${workspaceFolder}/a.json" in said) == ([*python, *configs[:2]], True)
    assert f"{BIN}/python" not in again("--engine", "openseek", "--name", "Trunkline")[0]
    assert "ONLY_IN_THE_ENTRY" not in os.environ
