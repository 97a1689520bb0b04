"""Lists the sessions that the agent made without a gateway, and turns their replay into events."""

import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import anyio
from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.commands import Image, Prompt
from trunkline.events.parts import RunResult
from trunkline.events.record import Json
from trunkline.events.union import Event
from trunkline.interfaces.engine import Archived, EngineArchive, EngineError
from trunkline.interfaces.workspace import Workspace
from trunkline.text import one_line
from trunkline.wire import rpc
from trunkline_acp.engine import wire
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.content import in_words
from trunkline_acp.engine.handshake import Agent, initialize_params, read_agent
from trunkline_acp.engine.translate import Translator
from trunkline_acp.link import Link
from trunkline_acp.protocol import NOT_FOUND, SETTINGS_UPDATES

log = logging.getLogger(__name__)

AGENTS_OWN = "agent-"
"""Before the agent's id for a session, it makes ours."""

_WAIT_SEC = 30
_MOST_PAGES = 20


def replay(updates: list[Json], agent: Agent, cwd: Path) -> list[ev.Event]:
    calls = Calls(Workspace(cwd, is_live=False), (), lambda tool: False, is_gateway=agent.is_gateway)
    translator = Translator(agent, calls)
    events: list[ev.Event] = []
    prompt: Prompt | None = None
    message_id = None

    def end_run() -> list[ev.Event]:
        return [*calls.run_ended(), ev.Done(result=RunResult(status="completed"))]

    for update in updates:
        kind = update.get("sessionUpdate")
        if kind == "user_message_chunk":
            if prompt is None or update.get("messageId") != message_id:
                prompt, message_id = Prompt(text=""), update.get("messageId")
                events += [*end_run(), ev.RunStart(cause="prompt", prompt=prompt)]
            _extend(prompt, update.get("content"))
        elif kind not in SETTINGS_UPDATES:
            prompt = None
            events += translator.translate(update)
    return [*events, *end_run()]


def _extend(prompt: Prompt, block: object) -> None:
    match block:
        case {"type": "image", "data": str(data), "mimeType": str(media_type)}:
            prompt.attachments = [*(prompt.attachments or ()), Image(media_type=media_type, data=data)]
        case _:
            prompt.text += in_words(block)


class AcpArchive(EngineArchive):
    async def sessions(self, cwd: Path) -> list[Archived]:
        found: dict[str, wire.ListedSession] = {}
        async with self._agent(cwd, lambda method, params: None) as (link, agent):
            if not agent.has_archive:
                return []
            params = {"cwd": str(cwd)}
            for _ in range(_MOST_PAGES):
                page = wire.SessionList.from_wire(await link.ask("session/list", params))
                found |= {it.session_id: it for it in page.sessions}
                if page.next_cursor in (None, params.get("cursor")):
                    break
                params["cursor"] = str(page.next_cursor)
            else:
                log.warning(
                    "Only the first %d of the agent's own sessions in %s are listed.", len(found), cwd
                )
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

        def collect(method: str, params: Json) -> None:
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
        return replay(updates, agent, cwd)

    @contextlib.asynccontextmanager
    async def _agent(
        self, cwd: Path, listen: Callable[[str, Json], None]
    ) -> AsyncIterator[tuple[Link, Agent]]:
        link, agent = Link(self.argv, cwd, self.env, self.limits, listen), Agent()
        try:
            with anyio.fail_after(_WAIT_SEC):
                agent = read_agent(await link.ask("initialize", initialize_params({})))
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
