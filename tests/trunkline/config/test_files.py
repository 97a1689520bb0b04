"""Config files as people write and save them."""

import json

import pytest

from trunkline.cli.setup.editing.files import SettingsFile, write_files
from trunkline.config.entries import BrokenServer, ServerConfig, with_editors
from trunkline.config.errors import ConfigError
from trunkline.config.hosts.known import CURSOR
from trunkline.config.model import Retention
from trunkline.config.syntax import parse_json

JSONC = (
    '{\r\n // a comment\r\n "mcpServers": {"a": {"command": "é//x", /* why */ "env": {"PORT": 80},},},\r\n}'
)
TOML = '[mcpServers.a]\r\ncommand = "é//x"\r\nenv = { PORT = 80 }\r\n'


@pytest.mark.parametrize(
    ("text", "suffix", "encoding"),
    [
        (JSONC, "json", "utf-8"),
        (JSONC, "json", "utf-8-sig"),
        (JSONC, "json", "utf-16"),
        (TOML, "toml", "utf-8-sig"),
        (TOML, "toml", "utf-16"),
    ],
    ids=["utf-8", "bom", "utf-16", "toml-bom", "toml-utf-16"],
)
def test_a_file_as_saved_reads_like_a_clean_one(load, text, suffix, encoding):
    assert load(text.encode(encoding), suffix=suffix).servers == {
        "a": ServerConfig(command="é//x", env={"PORT": "80"})
    }


def test_the_users_file_comes_first_later_files_win_and_the_working_directory_is_not_read(world, load):
    users = {
        "mcpServers": {"a": {"command": "user"}, "b": {"command": "user"}},
        "limits": {"max_nesting": 50},
    }
    (world.home / "config.json").write_text(json.dumps(users))
    (world.project / "config.json").write_text(json.dumps({"mcpServers": {"c": {"command": "project"}}}))
    config = load({"mcpServers": {"b": {"command": "later"}}, "limits": {"max_queued_prompts": 2}})
    assert {name: entry.command for name, entry in config.servers.items()} == {"a": "user", "b": "later"}
    assert (config.limits.max_nesting, config.limits.max_queued_prompts) == (50, 2)


@pytest.mark.parametrize(
    ("content", "suffix", "message"),
    [
        (b'{\n  "a": 1\n  "b": 2\n}', "json", r"0\.json, line 2, column \d+: Missing comma"),
        (b'{"a": "C:\\Program"}', "json", "line 1.*backslash"),
        (
            '{/* é\n*/ "a": [1,], // x\n/* é */ "b": no}'.encode(),
            "json",
            "line 3, column 14: Expecting value",
        ),
        (b'{"a": [,]}', "json", "line 1, column 8"),
        (b'{"a": 1,\n /* never closed }', "json", "line 2, column 2"),
        (b'{"a": "one\ntwo"}', "json", "line 1, column 11: Line break"),
        (b'{"a": NaN}', "json", "NaN is not a JSON value"),
        (b"a = \nb = 1", "toml", r"0\.toml: .*line 1"),
        (b'{"a": "\xe9"}', "json", "line 1: not valid utf-8"),
        (b"a = 1\n# \xe9", "toml", "line 2.*Save the file as UTF-8"),
        (b"[]", "json", "top level must be an object"),
        (
            {"rules": [{"tool": "*", "action": "block"}]},
            "json",
            r"rules\.0\.action: .*'allow', 'ask' or 'deny'",
        ),
        ({"rules": [{"tool": "*", "server": "a", "action": "allow"}]}, "json", r"rules\.0\.server"),
        ({"max_name_length": 3}, "json", "max_name_length: .*16"),
    ],
)
def test_a_mistake_names_its_place(load, content, suffix, message):
    with pytest.raises(ConfigError, match=message):
        load(content, suffix=suffix)


def test_a_broken_entry_is_named_and_the_others_work(load, monkeypatch, caplog):
    monkeypatch.setenv("SET", "value")
    entries = {
        "good": {
            "command": "${SET}",
            "args": ["${UNSET:-default}", "$SET"],
            "enabled_tool": [],
            "autoApprove": [],
        },
        "unset": {"command": "x", "env": {"KEY": "${UNSET}"}},
        "mistyped": {"command": "x", "args": "one string"},
        "text": "npx thing",
    }
    servers = load({"mcpServers": entries}).servers
    assert servers["good"] == ServerConfig(command="value", args=["default", "$SET"])
    assert "server 'unset': the variable UNSET is not set" in servers["unset"].reason
    assert "args: Expected `array`, got `str`" in servers["mistyped"].reason
    assert "must be an object" in servers["text"].reason
    [warning] = caplog.messages
    assert "Did you mean 'enabled_tools'?" in warning


def test_an_editors_server_keeps_the_configured_settings_and_cannot_revive_a_broken_entry(load):
    config = load(
        {"mcpServers": {"a": {"env": {"A": "1"}, "enabled_tools": ["x"]}, "b": {"enabled_tools": "x"}}}
    )
    servers = with_editors(config.servers, {name: ServerConfig(command="editor") for name in "ab"})
    assert servers["a"] == ServerConfig(command="editor", enabled_tools=["x"])
    assert isinstance(servers["b"], BrokenServer)


@pytest.mark.parametrize("ending", ["}", ", /* , */ // }\r} // The end."], ids=["plain", "commented"])
def test_json_keeps_every_value(ending):
    values = {"half": "\ud83d x", "big": 2**80 + 1, "text": '/* a */ // b ",] ,} \\', "empty": ""}
    assert parse_json(json.dumps(values)[:-1] + ending) == values


SHORT = {"max_age_days": 1, "max_bytes": 2**20}


def test_a_projects_file_cannot_make_the_store_keep_less(load, caplog):
    assert load({"retention": SHORT | {"key_hours": 1}}).retention == Retention(key_hours=1)
    assert [it.split()[1] for it in caplog.messages] == ["retention.max_age_days", "retention.max_bytes"]


def test_the_users_file_can_and_any_file_can_keep_more(world, load, caplog):
    (world.home / "config.json").write_text(json.dumps({"retention": SHORT}))
    assert load().retention == Retention(**SHORT)
    assert load({"retention": {"max_age_days": 7}}).retention == Retention(7, 2**20)
    assert caplog.messages == []


def test_only_the_file_that_names_a_shared_store_shortens_its_retention(load):
    team = {"store": "postgresql://db/x", "retention": {"max_age_days": 7}}
    assert load(team, {"retention": SHORT}).retention == Retention(shared_age_days=7)
    assert load(team, {"retention": {"max_age_days": 365}}).retention == Retention(365)


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["bare", "bom"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_setup_writes_a_file_back_as_it_was_encoded(tmp_path, monkeypatch, mark, encoding):
    monkeypatch.setenv("TRUNKLINE_HOME", str(tmp_path / "state"))
    (path := tmp_path / "mcp.json").write_bytes(f'{mark}{{"a": "é"}}'.encode(encoding))
    (file := SettingsFile(path)).merge(["b"], {"c": "ü"})
    assert [*write_files(CURSOR, [file])]
    assert path.read_bytes() == f'{mark}{{"a": "é", "b": {{"c": "ü"}}}}'.encode(encoding)
