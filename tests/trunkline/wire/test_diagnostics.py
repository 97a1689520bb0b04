"""The lines by which a program's end is reported."""

import os
import pickle
import sys
from types import SimpleNamespace

import pytest

from tests.support.world import until
from trunkline.text import whole_words
from trunkline.wire.diagnostics import OutputLog
from trunkline.wire.posix import process

HELP = """
Usage: engine serve [options]

Session server: it fails if the API key is missing

Options:
  --api-key <key>   API key. It is required.
  --approval <how>  What to do on an
                    error: ask or go on.

An API key is required for hosted models.
"""
CHATTER = "".join(f"INFO loading part {n}\n" for n in range(3000))
NODE = """/app/main.js:3
  throw new Error(hasKey ? "the port is taken" : "no API key");
  ^

Error: the port is taken
    at main (/app/main.js:3:9)
    at node:internal/main/run_main_module:28:49 {
  code: 'EADDRINUSE'
}

Node.js v22.1.0
"""
GO = "panic: no config\n\n" + "goroutine 1 [running]:\nmain.main()\n\t/app/main.go:5 +0x1d\n" * 9
RUST = "thread 'main' panicked at src/main.rs:2:5:\nno config\n"
BOX = "Usage: x [OPTIONS]\nTry 'x --help' for help.\n╭─ Error ──╮\n│ No such option: -z │\n╰──╯\n"


def excerpt(text, size=65536, has_ended=True):
    transcript, data = OutputLog(), text.encode()
    for start in range(0, len(data), size):
        transcript.feed(data[start : start + size], 0)
    return "\n".join(transcript.excerpt(0, has_ended=has_ended).lines)


@pytest.mark.parametrize("size", [1, 65536])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("error: unexpected argument '-z' found\n" + HELP, "error: unexpected argument '-z' found"),
        (HELP + "engine: error: -z is no flag", "engine: error: -z is no flag"),
        (HELP + "Missing argument: folder\n", "Missing argument: folder"),
        (HELP + "a folder is required\n", "a folder is required"),
        ("Talks to a model with your API key.\n" + HELP, ""),
        ("Please set TOKEN.\n" + HELP, "Please set TOKEN."),
        (
            "flag provided but not defined: -z\nUsage of x:\n  -key\n    \tAPI key\n",
            "flag provided but not defined: -z",
        ),
        ("\x1b[1;31merror\x1b[0m: no -z\r\n\r\n  tip: try '--approval'\r\n", "error: no -z"),
        (NODE, "/app/main.js:3\nError: the port is taken"),
        (GO, "panic: no config"),
        (RUST + "note: run with `RUST_BACKTRACE=1` to see more\n", RUST.strip()),
        (
            "npm error code E404\nnpm error 404 Not Found\nnpm error A complete log is in x\n",
            "npm error 404 Not Found",
        ),
        (BOX, "Error\nNo such option: -z"),
    ],
)
def test_only_the_cause_is_left(text, expected, size):
    assert excerpt(text, size) == expected


@pytest.mark.parametrize("cause", ["Error: no disk", "cannot open shop.db", "12:00 FATAL no disk"])
@pytest.mark.parametrize("layout", ["{0}\n{1}", "{1}{0}\n{1}", "{1}{0}"])
def test_the_cause_is_found_anywhere_in_a_long_output(cause, layout):
    lines = excerpt(layout.format(cause, CHATTER + "WARN cannot cache\n" * 9)).split("\n")
    assert cause in lines
    assert len(lines) < 9


def test_an_error_is_found_in_a_flood_of_warnings():
    flood = "".join(f"WARN cannot cache {n}\n" for n in range(500))
    assert "Error: no disk" in excerpt(f"{flood}Error: no disk\n{flood}")


def test_memory_is_bounded():
    transcript = OutputLog()
    for n in range(200):
        transcript.feed(b"error: %d\n" % n * 20 + b"x" * 60_000 + b"\n" * (n < 100), n)
    assert len(pickle.dumps(transcript)) < 20_000


def test_no_cut_leaves_part_of_a_word():
    for padding in (*range(580, 605), *range(4075, 4100)):
        for filler in ("x " * padding, " " * padding):
            shown = excerpt(f"{filler[:padding]} sk-0123456789 and more\n", 1000)
            assert "sk-0123456789" in shown or "s" not in shown
    assert excerpt("the key is sk-0123", has_ended=False) == "the key is…"
    assert [whole_words("ab cd ef", n) for n in (1, 4, 5, 8)] == ["…", "ab…", "ab cd…", "ab cd ef"]


async def ending_of(source, tmp_path):
    child = process.Child([sys.executable, "-Ic", source], tmp_path, os.environ, 10**6, lambda line: None)
    try:
        await child.exited.wait()
        child.stdout.drain()
        return child.describe_end().partition(": ")[2]
    finally:
        await child.stop()


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import nope", "ModuleNotFoundError: No module named 'nope'"),
        (
            "raise ExceptionGroup('tasks', [KeyError('TOKEN')])",
            "ExceptionGroup: tasks (1 sub-exception)\nKeyError: 'TOKEN'",
        ),
        (
            "import argparse as a; p = a.ArgumentParser('x'); "
            "p.add_argument('--approval'); p.parse_args(['-z'])",
            "x: error: unrecognized arguments: -z",
        ),
        ("import click; click.command()(lambda: 0)(['z'])", "Error: Got unexpected extra argument (z)"),
        ("print('[ERROR] no token')", "it printed '[ERROR] no token', which is not a protocol message"),
        ("print('Welcome'); raise SystemExit('error: no token')", "error: no token"),
        (f"print({HELP!r})", "it printed its usage, so check its arguments"),
    ],
)
async def test_a_real_program_is_reported_by_its_cause(source, expected, tmp_path):
    assert await ending_of(source, tmp_path) == expected


@pytest.mark.parametrize(("was_up", "expected"), [(True, ""), (False, "error: one call failed")])
async def test_an_error_that_a_running_program_outlived_is_not_blamed(
    was_up, expected, tmp_path, monkeypatch
):
    clock = SimpleNamespace(now=1, monotonic=lambda: clock.now)
    monkeypatch.setattr(process, "time", clock)
    script = f"echo 'error: one call failed' >&2; {'echo {};' * was_up} read _; exit 1"
    child = process.Child(["sh", "-c", script], tmp_path, os.environ, 100, lambda line: None)
    clock.now = 2
    await until(child.diagnostics)
    clock.now = 30
    child.stdin.write(b"")
    await child.exited.wait()
    child.stdout.drain()
    assert child.diagnostics() == expected
    await child.stop()
