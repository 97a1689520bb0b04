"""Nothing outlives the gateway. `Editor.close` waits for every process to end by itself."""

import shlex
import signal
from pathlib import Path

import pytest

from tests.support.world import editors_server, full, living, mcp, running, until

STUBBORN = "(trap '' TERM HUP; while :; do sleep 0.1; done) & echo > started; "
SCRIPT = {
    "starting": [{"wait_for_file": "never"}],
    "hold": [{"text": "working", "hang": True}],
    "ask": [mcp("files__echo")],
}


def stubborn_engine(world):
    """A wrapper whose child ignores EOF and SIGTERM."""
    return [
        "--engine-command",
        shlex.join(["sh", "-c", f'{STUBBORN} {world.simulator(SCRIPT)[3]} "$@"', "sh"]),
    ]


def scratch_folder(editor):
    [engine] = {tuple(it.cmdline()) for it in running(editor.family()[0].children(), "--mcp-config")}
    return Path(engine[engine.index("--mcp-config") + 1]).parent.parent


@pytest.mark.parametrize("moment", ["starting", full("idle"), "hold", "ask"])
async def test_closing_stdin_ends_every_process(world, launch, moment):
    editor = await launch(*stubborn_engine(world))
    thread = await editor.open(editors_server())
    answer = thread.begin(moment)
    if moment == "idle":
        await answer
    elif moment != "starting":
        await until(lambda: thread.text() or editor.asks())
    family = editor.family()
    await editor.close()
    assert await answer == ("end_turn" if moment == "idle" else "cancelled")
    assert len(family) >= (2 if moment == "starting" else 8)
    assert living(family) == []


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
async def test_a_killed_gateway_leaves_no_process_and_no_files(world, launch, number):
    editor = await launch(*stubborn_engine(world))
    thread = await editor.open(editors_server("files"))
    answer = thread.begin("hold")
    await until(thread.text)
    family, scratch = editor.family(), scratch_folder(editor)
    assert scratch.stat().st_mode & 0o777 == 0o700
    editor.process.send_signal(number)
    await editor.process.wait()
    await until(lambda: not living(family))
    assert not scratch.exists()
    assert "Traceback" not in editor.stderr()
    answer.cancel()
