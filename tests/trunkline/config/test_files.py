"""Config files as people write and save them."""

import json

import pytest

from trunkline.config.entries import BrokenServer, ServerConfig, with_editors
from trunkline.config.model import ConfigError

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
    assert "args: Input should be a valid list" in servers["mistyped"].reason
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
