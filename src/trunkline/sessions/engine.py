"""What an engine adapter is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, Protocol

from trunkline.config.keys import saved_keys
from trunkline.events.commands import Command
from trunkline.events.parts import InstructionDelivery, Option
from trunkline.events.record import Json
from trunkline.events.union import Event
from trunkline.sessions.archive import Archive
from trunkline.sessions.editor import Editor
from trunkline.sessions.endpoint import Endpoint
from trunkline.store.redaction import REDACTOR
from trunkline.wire.limits import Limits


class EngineError(Exception):
    """The engine cannot start. The message names the cause and the cure."""


class KeyMissing(EngineError):
    """The engine cannot start until the user gives it an API key."""


class SystemPrompt(Protocol):
    def text(self) -> str: ...

    def are_in_system_prompt(self) -> None:
        """Until an adapter says this of the last `text`, the session puts that before the next prompt."""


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
    instructions: SystemPrompt
    chosen: Mapping[str, str | bool] = field(default_factory=dict)
    """The options that the user has set, always up to date. They win over the engine's arguments."""
    inherited_fds: tuple[int, ...] = ()
    """For the engine's process to keep open, so that the next one can tell when it has ended."""
    memory: Json = field(default_factory=dict)
    """What the adapter needs to resume its conversation in another gateway. Saved after each `session_info`
    and each run."""
    editor: Editor | None = None
    is_hub_tool: Callable[[str], bool] = lambda name: False
    hide_archived: Callable[[str], None] = lambda session_id: None
    """For an engine whose archive has this session under another id, so that it is not listed twice."""


class Engine(ABC):
    """One session's engine. It may be started and stopped many times, and keeps its conversation."""

    program: ClassVar[str]
    how_to_install: ClassVar[str]
    has_default_command: ClassVar[bool] = True
    """Whether `program` is an executable to run when the user names none."""
    capabilities: tuple[str, ...] = ()
    """The optional commands that `send` takes: `steer`, `compact`, `set_goal`. An adapter that learns them
    from its engine sets them before it emits a `session_info`."""
    can_resume = True
    """Whether a new start keeps the conversation. If not, it is never restarted for a change of tools."""
    key_variables: ClassVar[tuple[str, ...]] = ()
    """The environment variables in which it takes an API key."""
    archive: ClassVar[type[Archive] | None] = None
    tool_prefix: ClassVar[str] = ""
    """What the engine puts before the name of each hub tool."""
    call_limit_sec: ClassVar[float | None] = None
    """After how long the engine gives up on a tool call."""
    max_tools: ClassVar[int | None] = None
    """How many of the hub's tools it can offer its model."""

    def __init__(self, context: EngineContext) -> None:
        self.context = context

    @classmethod
    def options_before_start(cls, argv: list[str], env: Mapping[str, str]) -> list[Option] | None:
        """None if only the running engine knows. It then emits them in a `session_info` during `start`."""
        return []

    @property
    def window_tokens(self) -> int | None:
        """If it is known before a `context_usage` reports it."""
        return None

    @property
    def instruction_delivery(self) -> InstructionDelivery | None:
        """What its next start will do with `context.instructions`. None if only the running engine knows."""
        return "prompt"

    @property
    def is_behind(self) -> bool:
        """Whether what it is sent now would pile up in the gateway."""
        return False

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
        """A prompt or `compact` comes only between runs, and is to end in a `done`."""

    @abstractmethod
    def flush(self) -> None:
        """Emit now whatever the engine has already written."""

    @abstractmethod
    def set_paused(self, paused: bool) -> None:
        """Stop or resume reading the engine, so that a slow client slows it."""

    def apply_option(self, option_id: str) -> bool:
        """Take up a change in `context.chosen`, between runs. False means that it needs a new start."""
        return False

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
    max_tools: int | None
    startup_timeout_sec: float

    def keys_to_add(self) -> dict[str, str]:
        """The saved ones that the environment lacks. The user may have logged in since the last start."""
        unset = [name for name in self.adapter.key_variables if not self.env.get(name)]
        keys = {name: key for name, key in saved_keys().items() if name in unset}
        REDACTOR.add(keys.values())
        return keys
