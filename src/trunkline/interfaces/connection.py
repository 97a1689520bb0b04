"""What the hub needs from a connection to a server. The `trunkline.tools` entry point supplies one."""

from collections.abc import Callable, Collection
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct, field

from trunkline.config.entries import OAuthConfig as OAuthConfig
from trunkline.config.folders import state_folder
from trunkline.events.failure import FailureKind
from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.interfaces.audit import RequestRecord
from trunkline.interfaces.logins import ClientLogin
from trunkline.wire.limits import Limits

LOG_LEVELS = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")
UNADDRESSED = ("notifications/message", "notifications/elicitation/complete")
"""Notifications that are meant for one client, but do not say which."""

Respond = Callable[[Json], None]
"""Answers a server's question, with `{"result": …}` or `{"error": …}`."""
Withdraw = Callable[[], None]
"""Takes a question back from the client, and responds to it with a refusal."""


def refusal(reason: str) -> Json:
    return {"error": {"code": -32601, "message": reason}}


def questions_of(result: Json) -> dict[str, Json]:
    questions = result.get("inputRequests")
    return (
        {key: it for key, it in questions.items() if isinstance(it, dict)}
        if isinstance(questions, dict)
        else {}
    )


ORPHANED = refusal("The call has ended.")
_WITHHELD = "it ended or could not start. Other clients share it, so only the gateway's log has its output"


class ServerLaunch(Struct, frozen=True):
    """How to start a server on stdio."""

    argv: tuple[str, ...]
    env: frozenset[tuple[str, str]]
    cwd: Path
    limits: Limits
    shares_stderr: bool = False


class ShellCommand(Struct, frozen=True):
    script: str
    env: frozenset[tuple[str, str]]
    cwd: Path


class Remote(Struct, frozen=True):
    """How to reach a server over HTTP."""

    name: str
    url: str
    headers: frozenset[tuple[str, str]]
    uses_old_sse: bool
    oauth: OAuthConfig | None
    limits: Limits
    trusts_429: bool = False
    token_folder: Path = field(default_factory=lambda: state_folder() / "tokens")
    """Where its OAuth tokens are kept."""
    headers_helper: ShellCommand | None = None
    """A command that prints more headers."""
    login: ClientLogin | None = None
    """Where a client's own tokens are kept. With it, those in `token_folder` are never used."""
    login_command: str = ""
    """What that client's user must run, in words that can follow "Run"."""


class Roots(Protocol):
    def list(self, respond: Respond) -> None: ...


class WrapHost(Protocol):
    """The one client of a wrapped server. What is not about a call passes straight between the two."""

    info: object
    """Its own `clientInfo`."""
    program: str | None
    """The name in that."""
    notified: Callable[[str, Json], None]

    async def greet(self, server: Any) -> tuple[str, Json]:
        """Make the client's own handshake. Returns the revision and the result, or raises StartFailure.

        `server` is a JSON-RPC peer, which the hub may not know of.
        """

    def asked(self, question: Json, respond: Respond) -> Withdraw: ...

    def lost(self, status: int) -> None:
        """The server has ended with this exit status, or could not be started."""


class Target(Struct, frozen=True):
    """A server, and what it is offered. Hubs whose targets are equal can share it."""

    address: ServerLaunch | Remote
    capabilities: bytes
    """As JSON: the questions that a server with a handshake is told it may ask."""
    roots: Roots | None
    name: str = ""
    """Its entry's. A server that runs inside the gateway has none."""
    client: str | None = None
    """The named client whose own it is."""
    is_shared: bool = False
    """Named clients share it, so what cannot be tied to one of them is for the operator alone."""
    host: WrapHost | None = None
    """Set in a wrap."""

    @property
    def identity(self) -> tuple[str, ...]:
        return self.address.argv if isinstance(self.address, ServerLaunch) else (self.address.url,)

    @property
    def login_command(self) -> str:
        """Empty unless its client logs in to it as itself."""
        return self.address.login_command if isinstance(self.address, Remote) else ""

    def discreet(self, cause: str) -> str:
        """Why it ended or did not start, as its clients may be told. `cause` may quote its stderr."""
        return _WITHHELD if self.is_shared and isinstance(self.address, ServerLaunch) else cause


class ServerTask(Struct, frozen=True):
    """A call that its server has taken, and works on apart from any request or connection."""

    id: str
    """The handle. It may be all that a server asks of whoever wants the result, so no client gets it."""
    status: str = "working"
    """As MCP names it."""
    message: str | None = None
    poll_sec: float = 1
    created: str | None = None
    """Kept for an id so short that a restarted server may give it to another task."""

    @property
    def has_ended(self) -> bool:
        return self.status in ("completed", "failed", "cancelled")


class Requester(Struct):
    """The client for whom a request is made."""

    identity: object = None
    """Equal for all the requests of one client."""
    capabilities: Json = field(default_factory=dict)
    log_level: str | None = None
    takes_rounds: bool = False
    """It answers `input_required` by making the request again."""
    on_task: Callable[[ServerTask], None] | None = None
    """For a client that has tasks. Hears of the server's task once it is stored, and of each change."""
    record: RequestRecord | None = None
    """Of this request, if the audit trail or the metrics are on."""


class AttemptFailure(Struct, frozen=True):
    """Why one attempt got no result."""

    kind: FailureKind
    reach: Reach
    detail: str
    retry_after: float | None = None
    """The seconds that the server asked us to wait."""
    status: int | None = None
    """The HTTP status, if one was the cause."""
    error: Json | None = None
    """The server's own JSON-RPC error, if that was the cause."""


class StartFailure(Exception):
    """A server could not be started, or failed its handshake or its first listing."""

    def __init__(self, kind: FailureKind, detail: str) -> None:
        super().__init__(detail)
        self.kind: FailureKind = kind
        self.detail = detail


class TaskEnded(Exception):
    """A task has no result to give, and asking again would not change that."""

    def __init__(self, failure: AttemptFailure) -> None:
        super().__init__(failure.detail)
        self.failure = failure


class ProgressListener(Protocol):
    """Hears what a server says while it works on a request."""

    def progressed(self, progress: Json) -> None: ...

    def logged(self, message: Json) -> None: ...

    def asked(self, question: Json, respond: Respond) -> Withdraw | None:
        """`question` has a `method` and its `params`."""


class SilentListener:
    """A `ProgressListener` with nobody behind it."""

    why_no_answer = "There is nobody to ask."

    def progressed(self, progress: Json) -> None:
        pass

    def logged(self, message: Json) -> None:
        pass

    def asked(self, question: Json, respond: Respond) -> None:
        respond(refusal(self.why_no_answer))


class AttemptListener(ProgressListener, Protocol):
    """Hears `answered` or `failed` last, and never from inside `request`."""

    def may_send(self) -> bool:
        """For a request that has waited in its connection. If not, the attempt is to fail unsent."""

    def answered(self, result: Json) -> None: ...

    def failed(self, attempt_failure: AttemptFailure) -> None: ...

    def answered_late(self, result: Json) -> None:
        """A tool's result has come although its attempt was withdrawn."""

    def task_changed(self, task: ServerTask) -> None:
        """The call is a task, and this is its latest state. The first may come after a withdrawal."""


class Attempt(Protocol):
    def withdraw(self, reason: str) -> Reach:
        """Give up, and say at once how far the request got. Its listener hears at most `answered_late`."""


class ServerTasks(Protocol):
    """Takes a task from any connection to the same server."""

    def follow(self, task: ServerTask, requester: Requester, listener: AttemptListener) -> Attempt:
        """Go on where an attempt broke off. Withdrawing an attempt leaves its task running."""

    def cancel(self, task: ServerTask) -> None: ...

    async def check(self, task: ServerTask) -> Json | ServerTask:
        """Poll once, for the tool's result or else the last known state. Raises TaskEnded."""


class Connection(Protocol):
    capabilities: Json
    instructions: str | None
    tools_expire: float
    """When the tools that it last listed go stale, on `time.monotonic`."""

    @property
    def tasks(self) -> ServerTasks | None:
        """None if the server has none."""

    @property
    def is_open(self) -> bool: ...

    async def greet(self) -> None:
        """Finish the handshake, or raise StartFailure."""

    async def list_page(self, cursor: str | None) -> tuple[list[object], str | None]:
        """One page of tools as the server sent them, and the next cursor. Raises StartFailure."""

    def request(
        self, method: str, params: Json, requester: Requester, listener: AttemptListener
    ) -> Attempt: ...

    async def watch(self, uris: Collection[str], log_level: str | None) -> None:
        """Ask for changes to its lists and to these resources, and for log messages."""

    def roots_changed(self) -> None: ...

    async def lost(self) -> str:
        """Wait until the connection has ended and every attempt has been told. Returns the cause."""

    def diagnostics(self) -> str:
        """Whatever could explain a silent server, such as the end of its stderr."""


Connect = Callable[[Target, Callable[[str, Json], None]], AbstractAsyncContextManager[Connection]]
"""Opens a connection, or raises StartFailure. The callback hears notifications outside any request."""
