"""A hub as a front sees it, for a client that calls tools itself."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct, field

from trunkline.events.record import Json
from trunkline.interfaces.connection import Connection, ProgressListener, Respond, Roots, WrapHost
from trunkline.interfaces.outcome import Outcome
from trunkline.interfaces.tools import Cancel, HubRequest, RequestListener, ToolSource

LISTS = {
    "prompts/list": ("prompts", "prompts", "name"),
    "resources/list": ("resources", "resources", "uri"),
    "resources/templates/list": ("resources", "resourceTemplates", "uriTemplate"),
}
"""For each list: the capability that offers it, its key in the result, and the key that names an item."""
REMEMBER = "trunkline/remember"
"""What `setup` asks of a gateway on stdio, and the notification that it gets for each server."""


class _FoldersAsRoots(Struct, frozen=True):
    folders: tuple[Path, ...]

    def list(self, respond: Respond) -> None:
        respond({"result": {"roots": [{"uri": it.as_uri(), "name": it.name} for it in self.folders]}})


class ClientProfile(Struct, frozen=True):
    """What a hub's client gives its servers."""

    project: Path
    roots: Roots | None = None
    capabilities: Json = field(default_factory=dict)
    client: str | None = None
    """Its name in the config's `clients`."""
    is_on_http: bool = False
    """So it may have named clients beside it, though it has no name itself."""
    program: str | None = None
    """The name in its `clientInfo`."""
    host: WrapHost | None = None
    """Set in a wrap."""
    shows_apps: bool = False
    """It is a host of MCP Apps, and so keeps their own tools from its model."""

    @classmethod
    def rooted_at(
        cls, project: Path, capabilities: Json | None = None, more: Collection[Path] = ()
    ) -> "ClientProfile":
        """For a client that cannot be asked for its roots."""
        return cls(project, _FoldersAsRoots((project, *more)), capabilities or {})


class Item(Protocol):
    """A prompt or a resource, on the server that has it."""

    own_name: str
    """Its name or URI, as that server knows it."""
    has_completions: bool

    def send(self, request: HubRequest, listener: RequestListener) -> Cancel:
        """Take a request about it to that server."""


class Subscriber(Protocol):
    """Hears servers' notifications. Changes to tools come through `ToolSource.watch`."""

    def notified(self, method: str, params: Json) -> None: ...

    def resource_updated(self, watched: str, updated: str, params: Json) -> None:
        """`updated` is `watched` or a part of it. Both are as the client knows them."""


class TooManySubscriptions(Exception):
    pass


class Subscription(Protocol):
    @property
    def uris(self) -> Collection[str]: ...

    async def add(self, uri: str) -> bool:
        """Watch a resource. False means that no server has it. Raises TooManySubscriptions."""

    def remove(self, uri: str) -> None: ...

    def close(self) -> None: ...


class CallFate(NamedTuple):
    is_running: bool
    """In a gateway that lives."""
    moment: float
    outcome: Outcome | None
    """None while it runs, and while its server may yet tell how it ended."""


class TaskRecords(Protocol):
    """What is stored of one client's tasks. Reading raises StoreError."""

    lifetime_sec: float

    def put(self, key: str, record: Json) -> None:
        """Once for each key."""

    def holds(self, key: str) -> bool:
        """Whether `get` can do without the store."""

    async def get(self, key: str) -> Json | None: ...

    async def fate_of(self, call_id: str) -> CallFate | None:
        """What the ledger knows of a call."""


class ClientHub(Protocol):
    task_records: TaskRecords

    @property
    def tools(self) -> ToolSource: ...

    @property
    def has_baseline(self) -> bool:
        """Whether its servers have started, or have had their time to."""

    def add_own_server(self, name: str, command: str | None, connection: Connection) -> None:
        """One that runs inside the gateway, and stands for `command`. Add it before anything is awaited."""

    def instructions(self) -> str | None:
        """Its servers'. For one that is not up yet, they are those that it gave last time."""

    async def remember(self, on_server: Callable[[Json], None]) -> None:
        """Start every server and remember all that it offers. Tells of each one's tools, or its problem."""

    def note_use(self) -> None:
        """The client has made a request, so its servers are to keep running."""

    def can_call_now(self, tool: str, log_level: str | None) -> bool:
        """Whether a call to `tool` can do without `prepare` and `catch_up`."""

    async def prepare(self, log_level: str | None) -> None:
        """Wait for the baseline and for servers that were stopped, and ask for logs from this level up."""

    async def catch_up(self, unless_it_has: str | None = None) -> None:
        """Wait briefly for changes to tools that servers have announced."""

    def input_schema(self, tool: str) -> Json | None: ...

    def locate(self, tool: str, arguments: Json) -> tuple[str, str]:
        """The server that a call is for, and that server's own name for the tool."""

    async def items(self, method: str) -> list[Json]:
        """One of `LISTS`."""

    async def find_prompt(self, name: str) -> Item | None: ...

    async def find_resource(self, uri: str) -> Item | None: ...

    def subscribe(self, subscriber: Subscriber) -> Subscription: ...

    def roots_changed(self) -> None: ...

    def close(self) -> None: ...


class WrappedHub(ClientHub, Protocol):
    """It has one server, whose tools keep their names."""

    @property
    def capabilities(self) -> Json: ...

    def send(
        self, request: HubRequest, listener: ProgressListener, finished: Callable[[Outcome], None]
    ) -> Cancel:
        """Take any request but a call to the server."""

    @property
    def answers(self) -> Json:
        """The server's answers to handshakes. What is put here before it is ready is remembered."""

    @property
    def awaits_use(self) -> bool:
        """Whether the server starts on use, and has had none."""

    def start_server(self) -> None: ...

    def show_apps(self) -> None:
        """The client has declared that it is a host of MCP Apps."""

    def forget(self) -> None:
        """What is remembered of the server has turned out to be false."""

    def remembered_list(self, method: str) -> list[object] | None:
        """Its tools or one of `LISTS`. None if the server is to be asked."""

    def note_list(self, method: str, items: list[object]) -> None:
        """The whole of one of `LISTS`, as the server has just given it."""

    @property
    def holds_changes(self) -> bool:
        """Whether a tool may be left out of a list, and be let in later with no word from the server."""

    def permitted(self, tools: list[object]) -> list[object]:
        """A page of the server's tools, without those that the config denies or the client may not see."""

    def notice(self, tools: list[object]) -> bool:
        """Whether such a page differs from what the hub knows. If so, the hub reads the list again."""
