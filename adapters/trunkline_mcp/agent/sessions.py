"""The sessions that `agent` has open, for all the clients of one gateway."""

import asyncio
from collections import deque

from trunkline.events import union as ev
from trunkline.events.commands import Answer, CommandRefused, Prompt
from trunkline.interfaces.errors import ConfigError, StoreError
from trunkline.interfaces.front import Gateway, Session
from trunkline.interfaces.hub import ClientProfile
from trunkline.wire.tasks import Tasks
from trunkline_mcp.agent.receipt import Tally
from trunkline_mcp.agent.run import AgentCall

_MOST_IDLE = 4  # Each holds an engine's process. A closed one is opened again from the store.


class AgentSessions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._open: dict[str, _AgentSession] = {}
        """The least recently used come first."""
        self._opening = asyncio.Lock()
        self._work = Tasks()

    def start(self, call: AgentCall, prompt: Prompt, session_id: str | None, profile: ClientProfile) -> None:
        self._work.start(self._start(call, prompt, session_id, profile))

    async def _start(
        self, call: AgentCall, prompt: Prompt, session_id: str | None, profile: ClientProfile
    ) -> None:
        try:
            async with self._opening:
                held = self._open.get(session_id or "")
                if held is None or held.client != profile.client:
                    held = await self._open_session(session_id, profile)
                self._open.pop(held.session.id, None)
                self._open[held.session.id] = held
            if not call.is_over:
                held.take(call, prompt)
        except (ConfigError, StoreError, CommandRefused) as error:
            call.refuse(str(error))
        except Exception as error:  # The call has no deadline, so it must get an answer.
            call.refuse(f"Trunkline failed: {error!r}")
            raise

    async def _open_session(self, session_id: str | None, profile: ClientProfile) -> "_AgentSession":
        idle = [held for held in self._open.values() if not held.calls]
        while len(idle) >= _MOST_IDLE:  # The new one will be idle too.
            self._close(idle.pop(0))
        if len(self._open) >= (limit := self._gateway.limits.max_sessions):
            raise CommandRefused(f"{limit} sessions are running already (limits.max_sessions).")
        held = _AgentSession(
            await self._gateway.client_session(self._gateway.working_folder, session_id, profile),
            profile.client,
        )
        self._work.start(self._follow(held))
        return held

    async def _follow(self, held: "_AgentSession") -> None:
        loop, timer = asyncio.get_running_loop(), None
        try:
            async for batch in held.session.events():
                for event in batch:
                    held.hear(event)
                if timer:
                    timer.cancel()
                timer = loop.call_later(self._gateway.limits.session_idle_sec, self._close_if_idle, held)
        except Exception as error:
            for call in held.calls:
                call.fail(f"Trunkline failed: {error!r}. The agent was stopped, and may have had effects.")
            raise
        finally:
            self._close(held)

    def _close_if_idle(self, held: "_AgentSession") -> None:
        if not held.calls:
            self._close(held)

    def _close(self, held: "_AgentSession") -> None:
        if self._open.get(held.session.id) is held:
            del self._open[held.session.id]
            held.session.close()


class _AgentSession:
    def __init__(self, session: Session, client: str | None) -> None:
        self.session = session
        self.client = client
        self.calls: deque[AgentCall] = deque()
        """At most one is awaited. Those before it were cancelled, and their runs are still ending."""
        self._tally = Tally(session.history())
        self._is_calls_run = False

    def take(self, call: AgentCall, prompt: Prompt) -> None:
        if self.calls and not self.calls[-1].is_over:
            raise CommandRefused(
                "That session is working on another call. Wait for it, or leave out session."
            )
        self.session.send(prompt)
        self.calls.append(call)
        call.sent_to(self.session)

    def hear(self, event: ev.Event) -> None:
        if isinstance(event, ev.RunStart) and event.cause == "prompt":
            self._is_calls_run = True
            self._tally.begin()
        self._tally.add(event)
        call = self.calls[0] if self._is_calls_run else None
        if call and not call.is_over:
            call.hear(event)
        elif isinstance(event, ev.PermissionRequest | ev.Question):
            self.session.send(Answer(request_id=event.request_id))
        if call and isinstance(event, ev.Done) and not event.continues:
            self._is_calls_run = False
            if not call.is_over:
                call.finish(self._tally.receipt(self.session.id, event.result))
            self.calls.popleft()
