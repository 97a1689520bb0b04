"""`trunkline run` with one terminal for its input and its output."""

import os
import pty
import select
import subprocess

from tests.support.world import TRUNKLINE, mcp, server


def test_long_output_after_a_question_is_all_printed_and_the_terminal_stays_blocking(world):
    script = {"go": [mcp("files__echo"), {"text": "~" * 300_000}]}
    flags = (*world.simulator(script), *world.config({"mcpServers": {"files": server()}}))
    ours, theirs = pty.openpty()
    process = subprocess.Popen(
        [TRUNKLINE, "run", *flags, "go"],
        stdin=theirs,
        stdout=theirs,
        stderr=theirs,
        env=world.env,
        cwd=world.project,
    )
    try:
        shown = b""
        while b"Answer: " not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, b"y\n")
        while process.poll() is None or select.select([ours], [], [], 0)[0]:
            assert os.get_blocking(theirs)
            if select.select([ours], [], [], 0.05)[0]:
                shown += os.read(ours, 4096)
        assert (process.returncode, shown.count(b"~"), os.get_blocking(theirs)) == (0, 300_000, True)
        assert world.ran() == ["echo"]
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
