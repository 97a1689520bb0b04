"""An engine's own store of sessions, which also holds those that it made without a gateway."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from trunkline.events.union import Event
from trunkline.wire.limits import Limits


@dataclass(frozen=True)
class Archived:
    id: str
    cwd: Path | None = None
    title: str | None = None
    updated: float | None = None
    """Seconds since the epoch."""


class Archive(ABC):
    """Only reads. Both methods may raise EngineError."""

    def __init__(self, argv: list[str], env: Mapping[str, str], limits: Limits) -> None:
        self.argv = argv
        self.env = env
        self.limits = limits

    @abstractmethod
    async def sessions(self, cwd: Path) -> list[Archived]:
        """The conversations that can be resumed in `cwd`. A subagent's is not one."""

    @abstractmethod
    async def history(self, session_id: str, cwd: Path) -> list[Event] | None:
        """What the engine would have emitted, with a `run_start` that holds each prompt. None if unknown."""
