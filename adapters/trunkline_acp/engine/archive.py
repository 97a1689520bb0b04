"""Lists and reads the sessions that the agent made without a gateway, by asking a process of its own."""

import contextlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import anyio
from pydantic import ValidationError

from trunkline.events.record import Json
from trunkline.events.union import Event
from trunkline.sessions.archive import Archive, Archived
from trunkline.sessions.engine import EngineError
from trunkline.text import one_line
from trunkline.wire import rpc
from trunkline_acp.engine import history, wire
from trunkline_acp.engine.greeting import Agent, hello, read_agent
from trunkline_acp.engine.link import Link
from trunkline_acp.wire import NOT_FOUND

AGENTS_OWN = "agent-"
"""Before the agent's id for a session, it makes ours."""

_WAIT_SEC = 30
_MOST_PAGES = 20


class AcpArchive(Archive):
    async def sessions(self, cwd: Path) -> list[Archived]:
        found: dict[str, wire.ListedSession] = {}
        async with self._agent(cwd, lambda params: None) as (link, agent):
            params = {"cwd": str(cwd)}
            for _ in range(_MOST_PAGES if agent.has_archive else 0):
                page = wire.SessionList.from_wire(await link.ask("session/list", params))
                found |= {it.session_id: it for it in page.sessions}
                if page.next_cursor in (None, params.get("cursor")):
                    break
                params["cursor"] = str(page.next_cursor)
        return [
            Archived(
                AGENTS_OWN + it.session_id,
                Path(it.cwd),
                one_line(it.title or "", 100) or None,
                it.updated_at.timestamp() if it.updated_at else None,
            )
            for it in found.values()
        ]

    async def history(self, session_id: str, cwd: Path) -> list[Event] | None:
        agents_id = session_id.removeprefix(AGENTS_OWN)
        if agents_id == session_id:
            return None
        updates: list[Json] = []

        def collect(params: Json) -> None:
            if params.get("sessionId") == agents_id and isinstance(params.get("update"), dict):
                updates.append(params["update"])

        async with self._agent(cwd, collect) as (link, agent):
            if not agent.loads_sessions:
                return None
            try:
                await link.ask("session/load", {"sessionId": agents_id, "cwd": str(cwd), "mcpServers": []})
            except rpc.RpcError as error:
                if error.code in (NOT_FOUND, rpc.METHOD_NOT_FOUND):
                    return None
                raise
        return history.replay(updates, agent, cwd)

    @contextlib.asynccontextmanager
    async def _agent(self, cwd: Path, listen: Callable[[Json], None]) -> AsyncIterator[tuple[Link, Agent]]:
        link, agent = Link(self.argv, cwd, self.env, self.limits, listen), Agent()
        try:
            with anyio.fail_after(_WAIT_SEC):
                agent = read_agent(await link.ask("initialize", hello({})))
                yield link, agent
        except rpc.RpcError as error:
            raise EngineError(f"The agent's sessions cannot be read: {agent.explain(error)}") from None
        except ValidationError:
            raise EngineError("The agent's answer to session/list is malformed.") from None
        except TimeoutError:
            raise EngineError(f"The agent did not give its sessions within {_WAIT_SEC} s.") from None
        finally:
            with anyio.CancelScope(shield=True):
                await link.child.stop()
