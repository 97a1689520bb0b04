"""The command lines and variables of openseek's UIs, and the stored sessions that they read."""

import json
import re
import shlex

import pytest

from tests.support.openseek_ui import named, names
from tests.support.world import ALLOW_ALL, BIN, full, mcp, server
from trunkline_openseek.log_file import LogFile, StorageError, log_path

SECRET = "tok-3f9a8b7c6d"
BARE = str(BIN / "trunkline-openseek")


def store(world, session, *texts):
    log = LogFile(log_path(world.project / ".openseek", session), session)
    for text in texts:
        log.append("user", {"content": text})
    return log_path(world.project / ".openseek", session)


async def test_the_bare_executable_keeps_a_session_that_the_uis_can_read(world, open_ui):
    script = {"first": [mcp("files__echo", key=SECRET), {"text": [SECRET[:5], SECRET[5:]]}]}
    program, *args = shlex.split(world.simulator(script, "--require-key")[-1])
    world.state.mkdir()
    engines = {"mine": {"kind": "openseek", "command": program, "args": args}}
    (world.state / "config.json").write_text(json.dumps({"engine": "mine", "engines": engines, **ALLOW_ALL}))
    servers = world.write_json("mcp.json", {"mcpServers": {"files": server(env={"API_TOKEN": SECRET})}})
    place = {"SESSION": "s1", "DIR": "new", "SESSION_ROOT": "logs", "MCP_CONFIG": servers, "API_URL": ""}
    env = {f"OPENSEEK_{name}": value for name, value in place.items()}

    ui = await open_ui("--model", "glm-5.3", command=(BARE, "--api-key", "sk-none", "serve"), env=env)
    ui.send("prompt", text="first\nof two", submission_id="u1")
    lines = await ui.end_input()
    assert names(lines[:2]) == ["workspace_created", "mcp_tools_registered"]
    assert lines[-1]["answer"] == SECRET

    flags = ["--session=s1", "--session-root=logs", "--dir=new", "--mcp-config", servers]
    ui = await open_ui(*flags, command=(BARE, "serve"), env={"DEEPSEEK": "sk-none"})
    assert not named(await ui.turn("second"), "background_notice")
    assert world.model_saw("user") == ["first\nof two", "second"]

    root = ["--session-root", str(world.project / "new/logs")]
    (listed,) = json.loads(world.cli("openseek", "sessions", "list", *root, "--format", "json").stdout)
    assert (listed["id"], listed["title"], type(listed["updated_at_ms"])) == ("s1", "first", int)
    shown = world.cli("openseek", "sessions", "show", "s1", *root).stdout
    assert SECRET not in shown and "[redacted]" in shown
    session = json.loads(shown)
    assert list(session) == ["version", "id", "system_prompt", "events"]
    assert [(it["sequence"], it["item"]["kind"]) for it in session["events"]] == [
        *enumerate(
            ["user", "assistant", "tool_result", "assistant", "terminal", "user", "assistant", "terminal"], 1
        )
    ]
    assert session["events"][0]["item"]["payload"]["submission_id"] == "u1"
    assert None not in session["events"][2]["item"]["payload"].values()


@pytest.mark.full
async def test_trouble_with_configs_and_the_log_is_reported_and_the_turn_goes_on(world, open_ui):
    path = store(world, "old", "from another program")
    configs = [
        "missing.json",
        world.write_json("list.json", []),
        world.write_json("bad.json", {"mcpServers": {"s": 1}}),
    ]
    ui = await open_ui(*world.simulator({}), "--session", "old", *(f"--mcp-config={it}" for it in configs))
    assert names(await ui.read_to("mcp_tools_registered")) == [
        *("mcp_config_unreadable", "mcp_config_invalid", "background_notice"),
        *("mcp_connect_failed", "mcp_tools_registered"),
    ]
    with path.open("a") as file:
        file.write("{}\n")
    lines = await ui.turn("hi")
    (error,) = named(lines, "session_error")
    assert "stale session snapshot" in error["error"] and lines[-1]["event"] == "agent_finished"


@pytest.mark.full
def test_the_plain_list_has_tabs_and_short_labels(world):
    store(world, "long", "word " * 30)
    listed = world.cli("openseek", "sessions", "list").stdout
    assert re.fullmatch(r"long\t\d{4}-\d\d-\d\d \d\d:\d\d\t.{59}…\n", listed)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("serve --session a --no-session", "contradicts"),
        full("serve --session ../a", "cannot be a session's id"),
        full("serve --approval maybe", "no approval policy 'maybe'"),
        full("serve --dir a/b", "cannot be created"),
        full("serve --xxy", "--xxy"),
        full("serve", "an API key is required"),
        full("serve --session damaged", "cannot open session damaged"),
        full("sessions show damaged", "cannot open session damaged"),
        full("sessions show absent", "no session 'absent'"),
    ],
)
def test_a_mistake_is_fatal_and_writes_no_event(world, arguments, error):
    store(world, "damaged", "hi").write_text("[]\n")
    done = world.cli("openseek", *world.simulator({}, "--require-key"), *arguments.split())
    assert (done.returncode, done.stdout) == (2, "")
    assert error in done.stderr


def test_an_unfinished_last_line_is_dropped_and_a_gap_is_refused(world):
    path = store(world, "s", "one")
    path.write_bytes(path.read_bytes() + b'{"sequ')
    log = LogFile(path, "s")
    assert len(list(log.load())) == 1
    log.append("user", {"content": "two"})
    assert [json.loads(line).get("sequence") for line in path.read_text().splitlines()] == [None, 1, 2]
    path.write_text(path.read_text().replace('"sequence":2', '"sequence":3'))
    with pytest.raises(StorageError, match="sequence gap after 1"):
        list(LogFile(path, "s").load())


@pytest.mark.parametrize(
    ("damage", "error"),
    [
        (('"id":"s"', '"id":"other"'), "the header does not match"),
        (('"item"', '"thing"'), "after 0 is damaged"),
    ],
)
def test_a_damaged_log_is_refused(world, damage, error):
    path = store(world, "s", "one")
    path.write_text(path.read_text().replace(*damage))
    with pytest.raises(StorageError, match=error):
        list(LogFile(path, "s").load())


def test_a_log_that_another_wrote_or_that_cannot_be_written_takes_no_item(world):
    path = store(world, "s", "one")
    with pytest.raises(StorageError, match="stale session snapshot"):
        LogFile(path, "s").append("user", {"content": "two"})
    with pytest.raises(StorageError, match="Not a directory"):
        LogFile(path / "below" / "log", "s").append("user", {"content": "two"})
