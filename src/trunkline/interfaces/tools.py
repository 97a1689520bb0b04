"""A source of tools, a request to one, and the endpoint at which an engine reaches its session's."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from trunkline.events.failure import Failure
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.record import Json
from trunkline.events.roster import RosterDelta
from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import ProgressListener, Requester
from trunkline.interfaces.outcome import Outcome
from trunkline.wire.limits import Limits


class Endpoint(Struct, frozen=True):
    """A command that speaks MCP on stdio."""

    command: str
    args: list[str]


Cancel = Callable[[str], object]
"""Ends a request at once, for a reason. If it has a verdict to give, its listener hears that first."""


class HubRequest(Struct):
    """One round of a client's request, on its way to a server."""

    id: str
    method: str
    params: Json
    requester: Requester
    key: str | None = None
    """Its idempotency key."""
    reach: Reach = Reach.UNSENT
    """How far its earlier rounds got."""
    is_approved: bool = False
    """The user allowed it in an earlier round."""


class PendingCall(Protocol):
    """A call that waits for its user's permission."""

    name: str
    arguments: Json

    @property
    def repeats(self) -> Failure | None: ...

    @property
    def is_portable(self) -> bool:
        """Whether it still waits and has left no trace, so that any gateway can take the answer."""

    def settle(self, choice: PermissionOption | None) -> None:
        """None means that nobody answered."""

    def hand_over(self) -> None:
        """End one that `is_portable`, with no record."""


class RequestListener(ProgressListener, Protocol):
    def ask_user(self, call: PendingCall, options: list[PermissionOption]) -> None: ...

    def finished(self, outcome: Outcome) -> None:
        """Called at most once, perhaps before the function that took the request has returned."""


class ToolWatcher(Protocol):
    @property
    def is_reading(self) -> bool:
        """Until it is, changes wait, and add up to one."""

    def tools_changed(self, delta: RosterDelta | None) -> None:
        """Without a delta, only the way in which the same tools are listed has changed."""


class ToolSource(Protocol):
    """What the MCP server serves: a hub's tools to a client, or a session's to its engine."""

    def list_tools(self) -> tuple[list[Json], str]:
        """MCP tool definitions, and the roster's digest."""

    def call_tool(self, request: HubRequest, listener: RequestListener) -> Cancel | None:
        """None means that the call has finished already."""

    def watch(self, watcher: ToolWatcher) -> Callable[[], object]:
        """Returns a function that ends the watch."""


class EngineToolSource(ToolSource, Protocol):
    def client_is_gateway(self) -> None:
        """The engine is another Trunkline, which defers tools and cuts results itself."""


class ServeEndpoint(Protocol):
    def __call__(
        self,
        tools: EngineToolSource,
        folder: Callable[[], Path],
        limits: Limits,
        has_room: asyncio.Event | None = None,
    ) -> AbstractAsyncContextManager[Callable[[], Endpoint]]:
        """Yields a function that says where it is now: a removed folder may come back elsewhere.

        While `has_room` is clear, the engine is read no further than its next call.
        """
