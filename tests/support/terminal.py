"""Runs a command that asks a person."""

import os
import pty
import select
import subprocess

from tests.support.world import TRUNKLINE


def on_terminal(world, *arguments, answer, typed_ahead=b""):
    """The exit status, and all that the terminal showed."""
    ours, theirs = pty.openpty()
    os.write(ours, typed_ahead)
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    process = subprocess.Popen([TRUNKLINE, *arguments], env=world.env, cwd=world.project, **streams)
    shown = b""
    try:
        while process.poll() is None or select.select([ours], [], [], 0)[0]:
            if select.select([ours], [], [], 0.05)[0]:
                shown += os.read(ours, 65536)
                if shown.endswith((b"[y/N] ", b"[y/N] \x1b[0m")):
                    os.write(ours, answer)
        return process.returncode, shown.decode()
    finally:
        process.kill()
        os.close(ours)
        os.close(theirs)
