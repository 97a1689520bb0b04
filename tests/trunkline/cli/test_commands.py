"""`trunkline run` and `trunkline demo`, as a user runs them."""

import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support import linux
from tests.support.world import ALLOW_ALL, TRUNKLINE, mcp, server
from trunkline.events.laws import check_laws

ECHO = {"go": [mcp("files__echo", n=1), {"text": "Got {result}"}]}
FILES = {"mcpServers": {"files": server()}}


def trunkline(world, *arguments, **options):
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    return subprocess.Popen([TRUNKLINE, *arguments], env=world.env, cwd=world.project, text=True, **options)


def checked(world, status, stdout, stderr):
    assert "Traceback" not in stderr
    for stream in world.streams():
        check_laws(stream)
    return status, stdout, stderr


def finish(world, process):
    stdout, stderr = process.communicate()
    return checked(world, process.returncode, stdout, stderr)


def start_run(world, *arguments, **options):
    return trunkline(world, "run", "--record", str(world.records), *arguments, **options)


def run(world, *arguments):
    done = world.cli("run", "--record", world.records, *arguments)
    return checked(world, done.returncode, done.stdout, done.stderr)


def test_text_goes_to_stdout_and_a_verdict_to_stderr(world):
    script = {"go": [mcp("files__die"), {"text": ["\x1b[2Jone ", "two"]}]}
    status, stdout, stderr = run(world, *world.simulator(script), *world.config(FILES | ALLOW_ALL), "go")
    assert (status, stdout) == (0, "\\x1b[2Jone two\n")
    assert stderr.startswith(
        "> files__die {}\n  The call to die on server files failed (connection_closed, delivered: unknown)."
    )


def test_json_prints_the_events_and_without_a_terminal_an_ask_is_refused(world):
    status, stdout, stderr = run(world, "--json", *world.simulator(ECHO), *world.config(FILES), "go")
    events = [json.loads(line) for line in stdout.splitlines()]
    check_laws(events)
    assert (status, events[0]["type"], events[-1]["type"]) == (0, "wiring_manifest", "done")
    [end] = [event for event in events if event["type"] == "tool_end"]
    assert end["gate"] == {"disposition": "denied", "origin": "gateway", "settlement": "unreachable"}
    assert "no terminal" in stderr
    assert world.ran() == []


def test_permission_is_asked_on_the_terminal(world):
    answers = ["3", "1", "y", ""]
    script = {"go": [mcp("files__echo", typed=it) for it in answers]}
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"1\n")  # Typed before the question, so it is no answer.
    process = start_run(world, *world.simulator(script), *world.config(FILES), "go", stdin=terminal)
    for typed in answers:
        while "3) Reject" not in (line := process.stderr.readline()):
            assert line
        os.write(keyboard, f"{typed}\n".encode())
    assert finish(world, process)[0] == 0
    assert [it["arguments"]["typed"] for it in world.server_log("ran")] == ["1", "y"]
    os.close(keyboard)
    os.close(terminal)


async def test_ctrl_c_cancels_the_run(world):
    flags = world.simulator({"go": [{"text": "working\n", "wait_for_file": "never"}]})
    process = await world.spawn(
        "run", "--record", world.records, *flags, "go", log=(log := world.root / "log")
    )
    process.stdin.close()
    assert await process.stdout.readline() == b"working\n"
    process.send_signal(signal.SIGINT)
    ending = checked(world, await process.wait(), await process.stdout.read(), log.read_text())
    assert ending[:2] == (1, b"") and ending[2].startswith("The run was cancelled.\nSession ")


def test_a_reader_that_goes_away_ends_the_run_quietly(world):
    script = {"go": [{"text": "line" * 1000 + "\n", "repeat": 300}]}  # More than any pipe holds.
    process = start_run(world, *world.simulator(script), "go")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (1, "")


def test_a_missing_key_names_the_cure(world):
    status, _, stderr = run(world, *world.simulator({}, "--require-key"), "hi")
    assert (status, "an API key is required" in stderr, "Set DEEPSEEK" in stderr) == (1, True, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--engine-command", "no-such-engine", "hi"], "Install openseek"),
        (["--engine", "nonesuch", "hi"], "Give --engine one of: acp, claude, codex, events"),
        (["--engine-command", "'open", "hi"], "No closing quotation"),
        (["--config", "missing.json", "hi"], "missing.json: No such file"),
        (["--record", "/dev/null/x", "hi"], "Name a folder"),
        (["--record", "/proc", "--engine-command", "true", "hi"], "Name a folder"),
        (["--engine-command", "true", " "], "The prompt is empty"),
    ],
)
def test_a_users_mistake_exits_2_with_its_cure(world, arguments, message):
    status, stdout, stderr = run(world, *arguments)
    assert (status, stdout) == (2, "")
    assert message in stderr


def test_a_bad_config_stops_the_acp_front_before_it_speaks(world):
    (world.project / "bad.json").write_text("{\n  oops\n}")
    done = world.cli("acp", "--config", "bad.json")
    assert (done.returncode, done.stdout, "bad.json, line 2" in done.stderr) == (2, "", True)


def test_a_command_that_never_answers_is_given_up_on(world):
    settings = {
        "engines": {
            "openseek": {"command": "sh", "args": ["-c", "cat >/dev/null"], "startup_timeout_sec": 0.2}
        }
    }
    status, _, stderr = run(world, *world.config(settings), "hi")
    assert (status, "not ready within 0.2 s (startup_timeout_sec)" in stderr) == (1, True)


def test_the_demo_shows_a_good_call_both_verdicts_a_delta_and_a_doubt_being_settled(world):
    status, stdout, _ = finish(world, trunkline(world, "demo"))
    assert status == 0
    for sight in (
        "The engine is a small",
        "ordered tea",
        "delivered: no)" if linux.HAS_EVIDENCE else "Only Linux can prove",
        "delivered: unknown)",
        "Added: shop__list_charges",
        "Running it again",
        "Recorded that the call to shop__charge ran.",
        "This was not run again",
    ):
        assert sight in stdout
    assert list(world.project.iterdir()) == []
