"""The causes that servers and engines share, as programs that have to start."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from trunkline.cli.doctor.finding import Finding
from trunkline.wire.process import SpawnError, find_program

RUN_BY_HAND = "Run its command in a terminal, and correct what it complains of."


def unstartable(command: str, cwd: Path, env: Mapping[str, str], how_to_install: str) -> Finding | None:
    try:
        find_program(command, cwd, env)
    except SpawnError as error:
        # A search of PATH passes over a file that is not executable.
        wanted = os.path.join(cwd, os.path.expanduser(command)) if os.sep in command else command
        if file := shutil.which(wanted, os.F_OK, env.get("PATH", os.defpath)):
            return Finding("failed", f"{file} is not executable", "Allow it to run, with `chmod +x`.")
        return Finding("failed", str(error), how_to_install)
    return None


def cure_for_silence(protocol: str) -> str:
    return (
        f"Check that the command speaks {protocol} on stdio, and waits for no input. "
        "If it is only slow, as on a first download, raise --timeout or its startup_timeout_sec."
    )


def cure_for_stray_text(protocol: str) -> str:
    return f"Check that the command speaks {protocol} on stdio, and have it log to stderr instead of stdout."
