"""The gateway and its sessions, as a front sees them.

A front speaks one protocol to clients. Its runner gives it a `Gateway` and, on stdio, a `ClientChannel`, and
cancels it on a signal. A handshake imports this file, so it imports the events only for type checking.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from trunkline.interfaces.channel import ClientChannel
from trunkline.wire.limits import Limits

if TYPE_CHECKING:
    from trunkline.events.commands import Command, Prompt
    from trunkline.events.record import Json
    from trunkline.events.union import Event, Notice, SessionInfo
    from trunkline.interfaces.connection import Remote
    from trunkline.interfaces.engine import Editor, EngineError, EngineLaunch, Login, Opening
    from trunkline.interfaces.holders import OidcConfig
    from trunkline.interfaces.hub import ClientHub, ClientProfile, WrappedHub
    from trunkline.wire.rpc import Reply

CLIENT_VARIABLE = "TRUNKLINE_CLIENT_TOKEN"
OPERATOR_VARIABLE = "TRUNKLINE_OPERATOR_TOKEN"


class LocalServer(NamedTuple):
    command: str
    args: list[str]
    env: dict[str, str]


class RemoteServer(NamedTuple):
    url: str
    type: Literal["http", "sse"]
    headers: dict[str, str]


class OuterHub(NamedTuple):
    """The session's hub of a gateway in front of this one."""

    command: str
    args: list[str]


class WrittenServer(NamedTuple):
    """An entry of a config file, which the gateway reads as it does its own. `where` is for messages."""

    entry: object
    where: str


class UnusableServer(NamedTuple):
    """It is reported by name, while the others work."""

    reason: str


ClientServer = LocalServer | RemoteServer | OuterHub | WrittenServer | UnusableServer
ClientServers = Mapping[str, ClientServer]
"""The servers that a client brings to a session, besides the configured ones."""


class SessionSettings(Protocol):
    @property
    def knows_options(self) -> bool:
        """If not, the engine has to start before `info` has its options."""

    def info(self) -> SessionInfo: ...


class Session(Protocol):
    """A conversation with one engine: commands in, events out."""

    id: str
    cwd: Path
    # A front sets these as soon as it has the session, or never.
    editor: Editor | None
    login: Login
    system_prompt: str | None

    @property
    def settings(self) -> SessionSettings: ...

    @property
    def is_closed(self) -> bool: ...

    @property
    def is_handed_over(self) -> bool:
        """Whether it has gone on with another engine than the gateway's."""

    @property
    def is_running(self) -> bool: ...

    @property
    def is_idle(self) -> bool:
        """No run is under way, and no prompt is waiting."""

    def send(self, command: Command) -> None:
        """Raises CommandRefused. Each prompt that is not refused gets one run, in order."""

    def withdraw(self, prompt: Prompt) -> bool:
        """Cancel this prompt alone. True if it was still waiting, and so gets no run."""

    def notify(self, notice: Notice) -> None:
        """Put a front's own notice among the events."""

    def events(self, *, takes_text_batches: bool = False) -> AsyncIterator[list[Event]]:
        """Every event, in batches, until the session ends. While the reader is busy, the engine waits."""

    async def next_events(self) -> list[Event] | None: ...

    def history(self) -> Iterator[Event]:
        """The stored events so far, redacted."""

    async def start_engine(self) -> EngineError | None:
        """Wait until the engine is ready, or has failed to start."""

    async def ask_engine(self, method: str, params: Json) -> Reply:
        """Pass on an ACP request that has no command. Raises EngineError."""

    def tell_engine(self, method: str, params: Json) -> None:
        """Pass on an ACP notification, if the engine is running."""

    def close(self) -> None: ...


class SessionHeading(Protocol):
    def place(self) -> tuple[float, str]:
        """Its place in a listing, newest first."""

    def to_wire(self) -> Json: ...


class Coordination(Protocol):
    """What gateways that serve the same clients agree on."""

    @property
    def signing_key(self) -> bytes | None:
        """None until the store that holds it has been reached."""

    async def join(self) -> None:
        """Wait until there is a signing key. Raises StoreError."""

    async def spend(self, signature: str, lifetime_sec: float) -> bool:
        """Whether this is the first use of something signed. Raises StoreError."""


class Gateway(Protocol):
    """Whatever opens, lists or deletes a session may raise ConfigError or StoreError."""

    limits: Limits
    url: str | None
    """A front on HTTP sets it, for the operator."""
    exit_status: int
    """A wrap sets it to that of a server which could not start."""

    @property
    def working_folder(self) -> Path: ...

    @property
    def engine_kind(self) -> str:
        """The name of the engine's adapter. Asking does not yet fix the engine's environment."""

    @property
    def engine_flag(self) -> str | None:
        """The value of --engine-command, or else of --engine."""

    @property
    def is_engine_an_agent(self) -> bool:
        """Whether it speaks ACP, and so has logins of its own."""

    @property
    def is_engine_ready_made(self) -> bool:
        """Whether it is one of the ACP agents that are known by name."""

    def engine_launch(self) -> EngineLaunch: ...

    def engine_handshake(self, audience: str = "") -> Json | None:
        """The engine's last answer to ACP's `initialize`, read from disk. None if it has given none yet.

        With an `audience`, which names a kind of client, it is the last answer to such a client.
        """

    def remember_handshake(self, answer: Json, audience: str) -> None: ...

    def start_engine_early(self, cwd: Path) -> Callable[[], None]:
        """For a session that is about to be opened there. Returns what stops it if that has not taken it."""

    def open_session(
        self, cwd: Path, servers: ClientServers | None = None, opening: Opening | None = None
    ) -> Session:
        """Returns at once, while the servers and the engine start."""

    async def reopen_session(
        self, session_id: str, cwd: Path, servers: ClientServers | None = None, opening: Opening | None = None
    ) -> Session:
        """Closes it first if it is open here. Also raises EngineError, for a session of the engine's own."""

    async def fork_session(
        self, session_id: str, cwd: Path, servers: ClientServers, opening: Opening
    ) -> Session:
        """A new session with that one's history. The engine branches off as it starts, which may fail."""

    async def rename_session(self, session_id: str, title: str) -> str:
        """Open or not. Returns the title as it is stored, which no generated one replaces."""

    async def session(self, cwd: Path, session_id: str | None) -> Session:
        """The stored session whose id begins so, or without an id a new one."""

    async def named_session(self, name: str, cwd: Path, servers: ClientServers | None = None) -> Session:
        """The session that a client knows by a name of its own, which is begun if need be."""

    async def list_sessions(self, cwd: Path | None) -> Sequence[SessionHeading]:
        """The stored sessions of this engine, newest first."""

    def check_engine_of(self, session_id: str) -> None:
        """Raises WrongPlace if the stored session belongs to another engine."""

    async def delete_session(self, session_id: str) -> None: ...

    def count_open_sessions(self) -> int: ...

    def close_sessions(self) -> None: ...

    def read_text(self, path: Path) -> str:
        """A user's file, in any encoding that a config file may have. Raises OSError or ConfigError."""

    def open_client_hub(
        self, profile: ClientProfile, *, owner: str | None, is_quiet: bool, is_trial: bool
    ) -> ClientHub:
        """Hubs with one `owner` can read each other's cut results.

        One that `is_quiet` logs nothing, because another with the same servers does. One that `is_trial`
        stops its servers once they are listed, if nobody uses it and named clients have their own.
        """

    def knows_host(self, program: str) -> bool:
        """Whether this name in a `clientInfo` is that of a host whose ways are known."""

    @property
    def is_wrap(self) -> bool:
        """Whether it serves one server, which is to look like itself."""

    def open_wrapped_hub(self, profile: ClientProfile) -> WrappedHub: ...

    async def client_session(self, cwd: Path, session_id: str | None, profile: ClientProfile) -> Session:
        """One of that client's stored sessions, or else a new one. It shares the client's servers."""

    @property
    def client_tokens(self) -> Mapping[str, str]:
        """The SHA-256 digest of each named client's token: one object until the config is edited."""

    @property
    def oidc(self) -> OidcConfig | None: ...

    def groups_among(self, claimed: Collection[str]) -> set[str]:
        """The config's groups that count for a token with these. With none, it is to be refused."""

    def set_holder(self, name: str, claimed: Collection[str] | None) -> None:
        """Makes a named client of a token's holder, under its groups' rules at once. None forgets it."""

    def server_to_log_in_to(self, client: str | None, server: str) -> Remote:
        """With that client's own login. Raises ConfigError."""

    def note_login(self, client: str | None) -> None:
        """That client has logged in to a server, or out."""

    def on_config_read(self, react: Callable[[], None]) -> None:
        """Call `react` as soon as an edit has been read, before it is applied."""

    @property
    def coordination(self) -> Coordination: ...

    def is_store_ready(self) -> bool: ...

    async def metrics(self) -> bytes:
        """In Prometheus's text format. Raises ConfigError if there are none to be had."""

    def drain(self) -> None:
        """Refuse clients' new calls. A session's engine may finish its run."""


StdioFront = Callable[[Gateway, ClientChannel], Awaitable[None]]
AnswerControl = Callable[[bytes], Awaitable[bytes]]
"""Answers a request of the control API, with nothing for a notification. A front on HTTP is given one."""
