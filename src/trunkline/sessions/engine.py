"""What an engine adapter is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from trunkline.events.commands import Command
from trunkline.events.union import Event
from trunkline.sessions.endpoint import Endpoint
from trunkline.wire.limits import Limits


class EngineError(Exception):
    """The engine cannot start. The message names the cause and the cure."""


@dataclass(frozen=True)
class EngineContext:
    session_id: str
    cwd: Path
    argv: list[str]
    env: Mapping[str, str]
    folder: Path
    """Private to this session, and removed with it."""
    endpoint: Endpoint
    limits: Limits
    emit: Callable[[Event], None]
    """Takes events in any order, with the engine's own ids. The session makes the stream lawful."""
    claim_hub_call: Callable[[str], bool]
    """Whether the hub got a call to this tool that nobody has claimed. If so, the hub has shown it, and the
    engine's own report is to be dropped."""


class Engine(ABC):
    """One session's engine. It may be started and stopped many times, and keeps its conversation."""

    program: ClassVar[str]
    how_to_install: ClassVar[str]
    capabilities: ClassVar[tuple[str, ...]] = ()
    """The optional commands that `send` takes: `steer`, `compact`, `set_goal`, `set_option`."""
    tool_prefix: ClassVar[str] = ""
    """What the engine puts before the name of each hub tool."""
    call_limit_sec: ClassVar[float | None] = None
    """After how long the engine gives up on a tool call."""

    def __init__(self, context: EngineContext) -> None:
        self.context = context

    @abstractmethod
    async def start(self) -> None:
        """Return once a prompt can be sent, or raise EngineError."""

    @abstractmethod
    async def lost(self) -> str:
        """Wait until the engine has ended and its last output is emitted. Returns how it ended."""

    @abstractmethod
    async def stop(self) -> None:
        """Called after every `start`, however that ended."""

    @abstractmethod
    def send(self, command: Command) -> None:
        """A prompt comes only between runs, and is to end in a `done`."""

    @abstractmethod
    def flush(self) -> None:
        """Emit now whatever the engine has already written."""

    @abstractmethod
    def set_paused(self, paused: bool) -> None:
        """Stop or resume reading the engine, so that a slow client slows it."""

    def enclosing_call(self, tool: str) -> str | None:
        """The engine's own call that a hub call to `tool` is being made from, if that is certain."""
        return None

    def is_own_command(self, text: str) -> bool:
        """Whether the engine handles this prompt itself, so that nothing may be put before it."""
        return False


@dataclass(frozen=True)
class EngineChoice:
    """An adapter, with the user's settings for it."""

    kind: str
    adapter: type[Engine]
    argv: list[str]
    env: Mapping[str, str]
    call_limit_sec: float | None
    startup_timeout_sec: float
