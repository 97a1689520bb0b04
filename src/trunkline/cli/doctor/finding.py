"""What a check found."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Literal

Part = Literal["host", "config", "engine", "server", "store"]
Status = Literal["ok", "warning", "failed", "skipped"]

_LAST_SENTENCE = re.compile(r"(.*)\. ([A-Z].*)", re.DOTALL)


@dataclass(frozen=True)
class Finding:
    status: Status
    detail: str
    """For a problem, its cause."""
    cure: str | None = None
    stderr: list[str] = field(default_factory=list)
    kind: str | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Check:
    part: Part
    name: str
    run: Callable[[], Awaitable[Finding]]


def settled(part: Part, name: str, finding: Finding) -> Check:
    async def run() -> Finding:
        return finding

    return Check(part, name, run)


def from_message(message: object, cure: str = "Correct it.", status: Status = "failed") -> Finding:
    """Trunkline's own messages give the cause and then, in their last sentence, the cure."""
    if parts := _LAST_SENTENCE.fullmatch(str(message)):
        return Finding(status, parts[1], parts[2].removesuffix(".") + ".")
    return Finding(status, str(message).removesuffix("."), cure)
