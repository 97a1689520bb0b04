"""Keeps the names of the hub's tools, as one more client of its endpoint."""

from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY, RosterDelta
from trunkline.sessions.engine import EngineContext
from trunkline_acp.engine.link import Link


class HubTools:
    """It lists only once, before the agent does: the session takes the last listing for the agent's."""

    def __init__(self, context: EngineContext) -> None:
        self.names: set[str] = set()
        self._context = context
        self._link: Link | None = None

    async def follow(self) -> None:
        context = self._context
        argv = [context.endpoint.command, *context.endpoint.args]
        self._link = Link(argv, context.folder, context.env, context.limits, self._take_delta)
        self.names.update(tool["name"] for tool in (await self._link.ask("tools/list", {}))["tools"])

    async def stop(self) -> None:
        link, self._link = self._link, None
        self.names.clear()
        if link:
            await link.child.stop()

    def _take_delta(self, params: Json) -> None:
        delta = RosterDelta.from_wire(params["_meta"][ROSTER_KEY])
        self.names.difference_update(delta.removed)
        self.names.update(delta.added)
