"""`trunkline run` with a pipe, flags and tools, and the search for its sessions."""

import os

import click
import pytest

from tests.adapters.acp.engine.agents import agent
from tests.adapters.acp.engine.test_sessions import options
from tests.support.world import ALLOW_ALL, family_of, mcp, read_lines, running, server, until
from tests.trunkline.sessions.test_switch import call
from trunkline.cli.run import piped, terminal
from trunkline.cli.run.transcript import Transcript, diff_lines
from trunkline.cli.store.export import as_markdown
from trunkline.cli.store.search import excerpt
from trunkline.config.errors import ConfigError
from trunkline.events import union as ev
from trunkline.events.hub_parts import ALLOW_ONCE
from trunkline.events.parts import Diff
from trunkline.store.journal import Heading


@pytest.fixture
def pipe(monkeypatch):
    """The writing end of this process's stdin."""
    monkeypatch.setattr(piped, "_PATIENCE_SEC", 0)
    monkeypatch.setattr(piped.stdio, "return_to_terminal", lambda: None)
    stdin, (source, sink) = os.dup(0), os.pipe()
    os.dup2(source, 0)
    with open(sink, "wb", 0) as writer:
        yield writer
    os.dup2(stdin, 0)
    os.close(stdin)
    os.close(source)


def test_a_silent_pipe_is_given_up_aloud_and_so_is_its_late_text(pipe, capsys):
    text = piped.PipedText()
    assert text.read(waits=False) == ""
    text.warn_if_late()
    assert "--stdin" in (said := capsys.readouterr().err) and "too late" not in said
    pipe.write(b"late")
    text.warn_if_late()
    assert "the model did not see it" in capsys.readouterr().err


def test_a_producer_that_has_begun_is_awaited_to_its_end(pipe, monkeypatch):
    monkeypatch.setattr(click, "secho", lambda *_, **__: (pipe.write(b"\xa9 slow"), pipe.close()))
    pipe.write(b"\xef\xbb\xbfcaf\xc3")
    assert piped.PipedText().read(waits=False) == "café slow"


@pytest.mark.parametrize(("data", "most", "cause"), [(b"\x89PNG\0", 8, "not text"), (b"y\n", 0, "more than")])
def test_what_cannot_be_a_prompt_is_refused(pipe, monkeypatch, data, most, cause):
    monkeypatch.setattr(piped, "_MOST_MIB", most)
    pipe.write(data)
    pipe.close()
    with pytest.raises(ConfigError, match=cause):
        piped.PipedText().read(waits=True)


def test_a_piped_prompt_a_mode_and_a_session_that_brings_its_engine(world):
    _, _, _, command = world.simulator({})
    program, *arguments = command.split()
    config = world.config({"engines": {"mine": {"kind": "openseek", "command": program, "args": arguments}}})
    done = world.cli(
        "run", *config, "--engine", "mine", "--mode", "accept_edits", "Why?", input="A Quokka.\n"
    )
    assert done.stdout == "You said: Why?\n\nA Quokka.\n"
    [found] = world.listed("sessions", "--search", "quokka said")
    assert (done.stderr, "Quokka" in found["match"]) == (f"Session {found['sessionId']}\n", True)
    refused = world.cli("run", *config, "--session", found["sessionId"][:8], "--model", "nonesuch", "hi")
    assert (refused.returncode, "Give one of: default" in refused.stderr) == (2, True)


def test_the_model_is_chosen_before_the_prompt_is_sent(world):
    script = {"session/new": options("small"), "session/set_config_option": options("large")}
    done = world.cli("run", *agent(world, {"hi": [{"say": "Hello."}]}, script), "--model", "Large", "hi")
    assert (done.returncode, done.stdout) == (0, "Hello.\n")
    *_, choice, prompt = read_lines(world.project / "agent.log")
    assert (choice["method"], prompt["method"]) == ("session/set_config_option", "session/prompt")
    assert (choice["params"]["configId"], choice["params"]["value"]) == ("model", "large")


def test_diffs_and_a_commands_output_are_shown_once(capsys):
    diff = Diff(path="a.py", old_text="old\n", new_text="new\n")
    start, end = call(
        "1", "bash", "execute", {}, output="one\ntwo", is_error=True, structured={"exitCode": 3}
    )
    streamed = [start, *(ev.ToolOutput(tool_call_id="1", delta=it) for it in ("o", "ne\ntwo")), end]
    transcript = Transcript()
    for event in (*streamed, start, end, *call("2", "patch", "edit", {}, diffs=[diff])):
        transcript.show(event)
    command = "> bash {}\n  one\n  two\n  failed with exit status 3\n"
    edit = "> patch {}\n  --- a.py\n  +++ a.py\n  @@ -1 +1 @@\n  -old\n  +new\n"
    assert capsys.readouterr().err == command * 2 + edit


async def test_all_that_an_answer_approves_is_shown(monkeypatch, capsys):
    monkeypatch.setattr(os, "isatty", lambda fd: True)
    monkeypatch.setattr(terminal.stdio, "discard_typed", lambda: None)
    monkeypatch.setattr(terminal.stdio, "read_typed", lambda most: b"y\n")
    start, _ = call("1", "bash", "execute", {"command": "x" * 5000 + "; the command's end"})
    start.diffs = [Diff(path="a.py", new_text="y\n" * 5000 + "the file's end")]
    ask = ev.PermissionRequest(request_id="r", tool_call_id="1", title="Run?", options=[ALLOW_ONCE])
    ask.detail = "z" * 5000 + "the reason's end"
    asker = terminal.Terminal(lambda answer: None)
    asker.notice(start)
    asker.notice(ask)
    shown = capsys.readouterr().err
    assert [shown.count(f"the {it}'s end") for it in ("command", "file", "reason")] == [1, 1, 1]


def test_a_search_needs_every_word_and_finds_one_that_was_streamed_in_pieces():
    start, end = call("1", "bash", "execute", {"command": "pytest a(b"}, output="unsaid")
    events = [it.to_wire() for it in (start, end, ev.TextDelta(delta="A Time"), ev.TextDelta(delta="out."))]
    assert excerpt(["timeout", "LOGIN", "a(b"], "Fix the login", events) == "A Timeout."
    assert excerpt(["timeout", "unsaid"], "", events) is None
    assert excerpt(["command"], "", events) is None


@pytest.mark.parametrize(
    ("tool", "kind", "advises"),
    [("bash", "execute", True), ("/undo", "other", False), ("x", "switch_mode", False)],
)
def test_without_a_terminal_a_rule_is_advised_only_where_one_would_help(pipe, capsys, tool, kind, advises):
    asking = terminal.Terminal((answers := []).append)
    asking.notice(ev.ToolStart(tool_call_id="c", tool_name=tool, kind=kind))
    asking.notice(ev.PermissionRequest(request_id="r", tool_call_id="c", title="Go?", options=[ALLOW_ONCE]))
    assert (["rule" in capsys.readouterr().err], [it.option_id for it in answers]) == ([advises], [None])


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        (
            "# Note\ncheck()\n",
            "# Note\fcheck()\n",
            ["@@ -1,2 +1 @@", "-# Note", "-check()", "+# Note\fcheck()"],
        ),
        ("a\r\n", "a\n", ["Only the ends of lines change."]),
        ("a\r\n", "b\r\n", ["@@ -1 +1 @@", "-a", "+b"]),
        (None, "a\n", ["@@ -0,0 +1 @@", "+a"]),
    ],
)
def test_a_diff_leaves_out_no_change_and_adds_no_line(old, new, lines):
    diff = Diff(path="a.py", old_text=old, new_text=new)
    assert diff_lines(diff) == ["--- a.py", "+++ a.py", *lines]
    exported = "".join(as_markdown(Heading("s", "e", "/"), call("1", "patch", "edit", {}, diffs=[diff])))
    assert "\n".join(["+++ a.py", *lines, "```"]) in exported


@pytest.mark.full
async def test_the_prompt_waits_for_a_server_that_was_never_seen(world):
    config = world.config({"mcpServers": {"slow": server("--start-when", "go")}, **ALLOW_ALL})
    process = await world.spawn("run", *world.simulator({"go": [mcp("slow__echo")]}), *config, "go")
    process.stdin.close()
    await until(lambda: running(family_of(process), "--generation"))  # The session has stopped waiting.
    world.release()
    assert (await process.wait(), world.ran()) == (0, ["echo"])
    assert (world.root / "stderr.log").read_text().count("Waiting for the server slow to start.") == 1
