"""Takes what an engine emits into its session, and holds the engine to the limits of a run.

Most events go straight to the current run. Those that begin or end a run, or change the session's settings,
its goal or what it knows of the model, are acted on here.
"""

import asyncio
from collections.abc import Callable

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.hub.context.hub_tools import HubTools
from trunkline.interfaces.engine import MOST_OPEN_CALLS
from trunkline.sessions.laws.requests import MOST_OPEN
from trunkline.sessions.laws.run import Run
from trunkline.sessions.prompt.instructions import Instructions
from trunkline.sessions.run_control import RunControl
from trunkline.sessions.settings import Settings
from trunkline.store.journal import SessionState

_MOST_REFUSED = 65_536


class EngineListener:
    def __init__(
        self,
        control: RunControl,
        settings: Settings,
        instructions: Instructions,
        hub_tools: HubTools,
        state: SessionState,
        is_closed: Callable[[], bool],
        is_current: Callable[[], bool],
    ) -> None:
        """An engine `is_current` until the thread is handed to another."""
        self._is_current = is_current
        self._control = control
        self._runs = control.runs
        self._emit = control.runs.admit
        self._settings = settings
        self._instructions = instructions
        self._hub_tools = hub_tools
        self._state = state
        self._is_closed = is_closed

    def hear(self, event: ev.Event) -> None:
        # A retired engine's jobs end with it, and their cards are still open.
        ends_a_job = event.type == "task_progress" and event.task_type == "background_agent"
        is_retired = self._control.supervisor.is_retired or not self._is_current()
        if self._is_closed() or (is_retired and not ends_a_job):
            return
        if event.type == "run_start":
            self._control.engine_began(is_for_goal=event.cause != "engine")
        elif self._runs.current and event.type == "done":
            self._control.engine_finished(event.result, continues=bool(event.continues))
        elif event.type == "wiring_manifest":  # The session has its own.
            kind = self._control.supervisor.choice.kind
            self._emit(ev.EngineEvent(engine=kind, name=event.type, data=event.manifest.to_wire()))
        elif event.type == "session_info":
            self._settings.capabilities = self._control.supervisor.engine.capabilities
            self._settings.hear(event)
            self._emit(self._settings.info())
        elif event.type == "goal":
            if self._control.goal or event.state != "cleared":
                self._emit(event)
            self._control.goal = event.after(self._control.goal)
        elif isinstance(event, ev.Request) and (run := self._runs.current) and not run.has_room_to_ask:
            # Not now: the adapter is still in the middle of it.
            asyncio.get_running_loop().call_soon(self._refuse_request, run, event.request_id)
        elif event.type == "tool_start" and (run := self._runs.current) and not run.has_room_for_call:
            self._control.stop_engine(f"began a tool call while {MOST_OPEN_CALLS} were open")
        else:
            self._emit(event)
            if isinstance(event, ev.Stamped) and event.parent_tool_call_id is None:
                self._follow_model(event)

    def _refuse_request(self, run: Run, request_id: str) -> None:
        if run is not self._runs.current or self._control.supervisor.is_retired:
            return
        run.refused_requests += 1
        if run.refused_requests > _MOST_REFUSED:  # If it does not read, the refusals pile up.
            self._control.stop_engine("asked without end")
            return
        if run.refused_requests == 1:
            text = f"{MOST_OPEN} requests are waiting for you, so the engine's further ones are refused."
            self._emit(ev.Notice(level="warning", code="too_many_requests", text=text))
        self._control.supervisor.engine.send(cmd.Answer(request_id=request_id))

    def _follow_model(self, event: ev.Event) -> None:
        if event.type == "turn_end":
            self._control.missed.model_stepped()
        elif event.type == "compacted" or (event.type == "notice" and event.code == "conversation_lost"):
            self._instructions.forget_notes()
            if event.type == "notice" and self._state.known_runs:  # It has missed more than it seemed to.
                self._state.known_runs = 0
        elif event.type == "context_usage" and event.window_tokens:
            self._state.window_tokens = event.window_tokens
            self._hub_tools.fit(event.window_tokens)
