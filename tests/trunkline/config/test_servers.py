"""One server entry: its spellings, its variables and its mistakes."""

import pytest

from trunkline.config.entries import ServerConfig

URL = "https://example.com/mcp"


@pytest.fixture
def read(load):
    return lambda **entry: load({"mcpServers": {"a": entry}}).servers["a"]


@pytest.mark.parametrize("spelling", ["http", "streamable-http", "streamableHttp", "STREAMABLE_HTTP"])
@pytest.mark.parametrize("key", ["type", "transport", "transportType"])
def test_the_type_chooses_between_command_and_url_however_it_is_spelt(read, key, spelling):
    assert read(command="x", url=URL, **{key: spelling}) == ServerConfig(type="http", url=URL)


@pytest.mark.parametrize("switch", [{"disabled": True}, {"enabled": False}, {"disabled": "true"}])
def test_a_later_disabled_entry_removes_an_earlier_one(load, switch):
    assert load({"mcpServers": {"a": {"command": "x"}}}, {"servers": {"a": switch}}).servers == {}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_fills_in_beneath_env(world, read, caplog, encoding):
    text = 'A=é\r\n# note\r\nexport B="x ${y}"\r\nC=file\r\nnot s3cret\r\n'
    (world.project / ".env").write_bytes(text.encode(encoding))
    assert read(command="x", envFile=".env", env={"C": 1}).env == {"A": "é", "B": "x ${y}", "C": "1"}
    [warning] = caplog.messages
    assert ".env, line 5" in warning
    assert "s3cret" not in warning


def test_an_argument_is_expanded_when_env_only_passes_the_variable_on(read, monkeypatch):
    monkeypatch.setenv("SET", "value")
    server = read(command="x", args=["${SET}", "${UNSET:-${SET}}", "${#x}"], env={"SET": "${SET}"})
    assert server.args == ["value", "value", "${#x}"]


def test_a_pasted_command_line_and_a_whole_number_with_a_point(read):
    server = read(command="sh\N{NO-BREAK SPACE}run.sh", args=[80.0, 0.5, False])
    assert [server.command, *server.args] == ["sh", "run.sh", "80", "0.5", "false"]


def test_a_path_with_a_space_stays_whole(read):
    assert read(command="/opt/My Tools/server").command == "/opt/My Tools/server"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"url": "ws://example.com/s3cret"}, "not an http"),
        ({"url": "example.com/s3cret"}, "not an http"),
        ({"url": "https://example.com:s3cret/"}, "not an http"),
        ({"url": "https://example.com/\ns3cret"}, "not an http"),
        ({"url": URL, "headers": {"X-Key": "s3cret\nmore"}}, "header X-Key"),
        ({"url": URL, "headers": {"X-Key": "s3cret…"}}, "header X-Key"),
        ({"url": URL, "headers": {"X-Key: s3cret": ""}}, "header number 1"),
        ({"url": URL, "headers": {"X-Key": ["s3cret"]}}, "headers.X-Key"),
        ({"url": URL, "headers": {"Content-Length": 1}}, "Remove it"),
        ({"url": URL, "bearer_token_env_var": "s3cret"}, "bearer_token_env_var names is not set"),
        ({"url": URL, "type": "websocket"}, "'stdio', 'http' or 'sse'"),
        ({"url": URL, "command": "x"}, "both a command and a url"),
        ({"command": "x", "type": "sse"}, "has no url"),
        ({"command": "x", "env": {"KEY=s3cret": ""}}, "a name in env"),
        ({"command": "x", "env": {"KEY": "${input:my.key}"}}, "Set the variable TRUNKLINE_INPUT_MY_KEY"),
        ({"command": "x", "args": ["${env:UNSET}/"]}, "UNSET is not set"),
        ({"command": "${config:python.path}"}, "only the editor knows"),
        ({"command": "x", "envFile": "absent.env"}, "absent.env: No such file"),
        ({"command": "x", "envFile": "a\0"}, "correct envFile"),
        ({"command": "x", "args": ["s3cret\0"]}, "NUL"),
        ({"command": "x", "disabled": "perhaps"}, "disabled: "),
    ],
)
def test_a_bad_entry_gives_its_cause_and_no_secret(read, entry, message):
    reason = read(**entry).reason
    assert message in reason
    assert "s3cret" not in reason
