"""How an engine reaches its session's tools. The `trunkline.tools` entry point serves the endpoint."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trunkline.events.record import Json
from trunkline.events.roster import RosterDelta
from trunkline.hub.outcome import Outcome
from trunkline.wire.limits import Limits


@dataclass(frozen=True)
class Endpoint:
    """A command that speaks MCP on stdio."""

    command: str
    args: list[str]


class ToolService(Protocol):
    roster_watchers: list[Callable[[RosterDelta | None], None]]
    """Without a delta, only what is disclosed has changed."""

    def client_is_gateway(self) -> None: ...

    def list_tools(self) -> tuple[list[Json], str]:
        """MCP tool definitions, and the roster's digest."""

    def call_tool(
        self, name: str, arguments: Json, reply: Callable[[Outcome], None]
    ) -> Callable[[str], None] | None:
        """Unless it has replied already, returns a function that cancels, for a reason, with no reply."""


class ServeEndpoint(Protocol):
    def __call__(
        self, tools: ToolService, folder: Path, limits: Limits, has_room: asyncio.Event | None = None
    ) -> AbstractAsyncContextManager[Endpoint]:
        """While `has_room` is clear, the engine is read no further than its next call."""
