"""A check and its finding, with the causes and cures that are the same for any program that we start."""

import os
import re
import shutil
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from trunkline.wire.posix.process import STRAY_TEXT, SpawnError, find_program

Part = Literal["host", "config", "engine", "server", "rules", "store"]
Status = Literal["ok", "warning", "failed", "skipped"]

RUN_BY_HAND = "Run its command in a terminal, and correct what it complains of."
_LAST_SENTENCE = re.compile(r"(.*)\. ([A-Z].*)", re.DOTALL)


class Diagnosis(Struct, frozen=True):
    status: Status
    detail: str
    """For a problem, its cause."""
    cure: str | None = None
    stderr: list[str] = field(default_factory=list)
    kind: str | None = None
    seconds: float | None = None
    tools: list[str] | None = None
    """Those that a server listed."""


class Check(Struct, frozen=True):
    part: Part
    name: str
    run: Callable[[], Awaitable[Diagnosis]]


def known_check(part: Part, name: str, diagnosis: Diagnosis) -> Check:
    async def run() -> Diagnosis:
        return diagnosis

    return Check(part, name, run)


def from_message(message: object, cure: str = "Correct it.", status: Status = "failed") -> Diagnosis:
    """Trunkline's own messages give the cause and then, in their last sentence, the cure."""
    if parts := _LAST_SENTENCE.fullmatch(str(message)):
        return Diagnosis(status, parts[1], parts[2].removesuffix(".") + ".")
    return Diagnosis(status, str(message).removesuffix("."), cure)


def unstartable(command: str, cwd: Path, env: Mapping[str, str], how_to_install: str) -> Diagnosis | None:
    try:
        find_program(command, cwd, env)
    except SpawnError as error:
        # A search of PATH passes over a file that is not executable.
        wanted = os.path.join(cwd, os.path.expanduser(command)) if os.sep in command else command
        if file := shutil.which(wanted, os.F_OK, env.get("PATH", os.defpath)):
            return Diagnosis("failed", f"{file} is not executable", "Allow it to run, with `chmod +x`.")
        return Diagnosis("failed", str(error), how_to_install)
    return None


def cure_for_silence(protocol: str) -> str:
    return (
        f"Check that the command speaks {protocol} on stdio, and waits for no input. "
        "If it is only slow, as on a first download, raise --timeout or its startup_timeout_sec."
    )


def split_diagnostics(diagnostics: str) -> tuple[list[str], str | None]:
    """A program's lines of stderr, and the sentence about any text on its stdout."""
    lines = diagnostics.split("\n") if diagnostics else []
    return (lines[:-1], lines[-1]) if diagnostics.endswith(STRAY_TEXT) else (lines, None)


def cure_for_stray_text(protocol: str) -> str:
    return f"Check that the command speaks {protocol} on stdio, and have it log to stderr instead of stdout."
