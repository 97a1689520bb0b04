"""What an engine adapter is given (`EngineContext`), and what it must do (`Engine`, `EngineArchive`).

A session makes one `Engine`. For each process it calls `start`, sends commands while it awaits `lost`, and
then calls `stop`. The adapter only translates: the session puts what it emits in order.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar, Protocol

from msgspec import Struct, field

from trunkline.events.commands import Command
from trunkline.events.parts import InstructionDelivery, Option
from trunkline.events.record import Json
from trunkline.events.union import Event
from trunkline.interfaces.permissions import Gated, NoPermissions, Permissions
from trunkline.interfaces.tools import Endpoint
from trunkline.wire.limits import Limits
from trunkline.wire.rpc import METHOD_NOT_FOUND, Reply, RpcError, Sent


class Archived(Struct, frozen=True):
    """A conversation in the engine's own store."""

    id: str
    cwd: Path | None = None
    title: str | None = None
    updated: float | None = None
    """Seconds since the epoch."""


class EngineArchive(ABC):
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


class EngineLaunch(Struct, frozen=True):
    """How the engine's program is started outside a session."""

    argv: list[str]
    env: Mapping[str, str]
    startup_timeout_sec: float
    interactive_argv: list[str] | None = None
    """Starts its own interface, for a program that has its login there."""


class Login(Struct):
    """What an editor has done about an agent's login, for all its sessions. It is never stored."""

    request: Json | None = None
    """The params of an `authenticate` that each new process has to be sent."""
    changes: int = 0
    """How often it has logged in or out."""


class Editor(Protocol):
    """What an ACP editor offers an engine directly: files, terminals, links to open, and extensions."""

    @property
    def capabilities(self) -> Json:
        """The keys of its ACP `clientCapabilities` that the engine may rely on."""

    def request(self, method: str, params: Json, on_reply: Callable[[Reply], None]) -> Sent:
        """Any `sessionId` in `params` is the gateway's own."""

    def cancel(self, sent: Sent) -> None:
        """The request is still answered."""


class Opening(Struct, frozen=True):
    """What an editor asks of a session as it opens it."""

    folders: tuple[Path, ...] = ()
    """The workspace's, besides the session's own."""
    system_prompt_override: str | None = None
    """To take the place of the engine's own."""
    opens_urls: bool = False
    """Whether its user can be asked to visit one."""
    meta: Json | None = None
    """The request's `_meta`, for an ACP agent."""


MOST_OPEN_CALLS = 4096
"""An engine that begins a tool call while this many are open in its run is stopped."""

KEY_MISSING = "key_missing"
KEY_REFUSED = "key_refused"
NOT_LOGGED_IN = "login_needed"
NEEDS_LOGIN = (KEY_MISSING, KEY_REFUSED, NOT_LOGGED_IN)
"""The codes of a failed run that a login or a new API key would cure."""


class EngineError(Exception):
    """The engine cannot start. The message names the cause and the cure."""

    code = "engine_start"
    """Of the run that fails for it."""


class KeyMissing(EngineError):
    """The engine cannot start until the user gives it an API key."""

    code = KEY_MISSING


class LoginNeeded(EngineError):
    """The engine cannot start until the user logs in to it, in one of its own ways."""

    code = NOT_LOGGED_IN

    def __init__(self, message: str, refusal: RpcError) -> None:
        super().__init__(message)
        self.refusal = refusal


class SystemPrompt(Protocol):
    """The session's standing instructions for the model."""

    def text(self) -> str: ...

    def are_in_system_prompt(self) -> None:
        """Until an adapter says this of the last `text`, the session puts that before the next prompt."""


class EngineContext(Struct, frozen=True):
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
    save_memory: Callable[[], None] = lambda: None
    permissions: Permissions = field(default_factory=NoPermissions)
    editor: Editor | None = None
    login: Login = field(default_factory=Login)
    opening: Opening = field(default_factory=Opening)
    is_hub_tool: Callable[[str], bool] = lambda name: False
    is_prompt_waiting: Callable[[], bool] = lambda: False
    """Whether a prompt waits for the current run to end."""
    hide_archived: Callable[[str], None] = lambda session_id: None
    """For an engine whose archive has this session under another id, so that it is not listed twice."""
    calls_tools_from_scripts: Callable[[], None] = lambda: None
    """For an engine that turns out not to give tools to its model, so that no prefix or cap applies."""
    saved_keys: Callable[[], Mapping[str, str]] = dict
    """The API keys that a login has saved, by variable. Those that count are in `env` already."""
    remember_handshake: Callable[[Json, str], None] = lambda answer, audience: None
    """As `Gateway.remember_handshake`."""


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
    gated: ClassVar[Gated] = {}
    """Which uses of its own tools the adapter puts to `context.permissions`. The user is told the rest."""
    has_own_login: ClassVar[bool] = False
    """Whether it has `log_in`."""
    archive: ClassVar[type[EngineArchive] | None] = None
    tool_prefix: ClassVar[str] = ""
    """What the engine puts before the name of each hub tool."""
    call_limit_sec: ClassVar[float | None] = None
    """After how long the engine gives up on a tool call."""
    max_tools: ClassVar[int | None] = None
    """How many of the hub's tools it can offer its model."""

    def __init__(self, context: EngineContext) -> None:
        self.context = context
        self.unheard: list[Command] = []
        """Once `lost` has returned: the open run's commands that the engine provably never acted on, with a
        prompt or `compact` first. The session starts it again and sends them, so that the run goes on."""

    @classmethod
    def options_before_start(cls, argv: list[str], env: Mapping[str, str]) -> list[Option] | None:
        """None if only the running engine knows. It then emits them in a `session_info` during `start`."""
        return []

    @classmethod
    def options_of_session(
        cls, argv: list[str], env: Mapping[str, str], cwd: Path, session_id: str
    ) -> list[Option] | None:
        """For an engine whose sessions remember their own."""
        return cls.options_before_start(argv, env)

    @classmethod
    def memory_of_fork(cls, session_id: str, memory: Json) -> Json | None:
        """The `context.memory` with which `start` branches off from that session. None if it cannot."""
        return None

    @classmethod
    def log_in(cls, launch: EngineLaunch, method_id: str | None) -> None:
        """Run its own login in this terminal. Without a method, the user picks. Raises EngineError."""
        raise EngineError(f"{cls.program} has no login of its own.")

    @property
    def has_old_login(self) -> bool:
        """Whether its process has to be started again to see the login that the user now has."""
        return False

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

    @property
    def has_jobs(self) -> bool:
        """Whether a restart between runs would end work that it does in the background."""
        return False

    @property
    def writes_to_folder(self) -> bool:
        """Whether its process goes on writing in `context.folder`. If that moves, it is started again."""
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

    async def request(self, method: str, params: Json) -> Reply:
        """Pass on an editor's request that has no command. Any `sessionId` in it is the gateway's own."""
        return RpcError(METHOD_NOT_FOUND, f"{self.program} has no method {method[:100]!r}")

    def notify(self, method: str, params: Json) -> None:
        """As `request`, for a notification."""
        return

    def enclosing_call(self, tool: str) -> str | None:
        """The engine's own call that a hub call to `tool` is being made from, if that is certain."""
        return None

    def is_own_command(self, text: str) -> bool:
        """Whether the engine handles this prompt itself, so that nothing may be put before it."""
        return False
