"""Puts a session's parts together, and keeps them going until it is closed.

    front -> Dispatcher -> engine -> EngineListener -> RunQueue -> EventStream -> front

`RunControl` begins and ends the runs for all of them. Everything that changes a run is a plain function call,
so events keep the order in which things happened. The one task, `live`, does only what has to wait: the hub's
baseline, and getting the engine ready for a prompt (`Driver`).
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import anyio
from anyio.abc import TaskGroup
from msgspec.structs import replace

from trunkline.config.api_keys import saved_keys
from trunkline.events import forms
from trunkline.events import union as ev
from trunkline.events.parts import EngineInfo, Leg
from trunkline.hub.context.hub_tools import HubTools
from trunkline.interfaces import audit
from trunkline.interfaces.engine import (
    Editor,
    EngineContext,
    Login,
    Opening,
)
from trunkline.interfaces.permissions import Use
from trunkline.interfaces.tools import Endpoint, ServeEndpoint
from trunkline.sessions.dispatch import Dispatcher
from trunkline.sessions.engines.choice import EngineChoice, EngineEnvironment, EngineMenu
from trunkline.sessions.engines.listener import EngineListener
from trunkline.sessions.engines.manifest import ManifestReporter
from trunkline.sessions.engines.supervisor import Driver, Supervisor
from trunkline.sessions.engines.switch import EngineSwitch
from trunkline.sessions.findings import FindingWatch
from trunkline.sessions.laws.queue import RunQueue
from trunkline.sessions.prompt.instructions import Instructions
from trunkline.sessions.prompt.missed import MissedNotes
from trunkline.sessions.prompt.server_prompts import ServerPrompts
from trunkline.sessions.recovery import Past
from trunkline.sessions.run_control import RunControl
from trunkline.sessions.settings import Settings
from trunkline.sessions.stream import EventStream
from trunkline.sessions.tools.permissions import SessionPermissions
from trunkline.sessions.tools.session_tools import SessionTools
from trunkline.sessions.undo.commands import UndoCommands
from trunkline.sessions.undo.tracker import Tracker
from trunkline.sessions.undo.unsaved import WatchedEditor
from trunkline.store.journal import Journal
from trunkline.store.sessions import SessionStore
from trunkline.wire.limits import Limits
from trunkline.wire.tasks import supervised

log = logging.getLogger(__name__)


class SessionParts:
    # From the hub's baseline on.
    _manifest: ManifestReporter
    _switch: EngineSwitch

    def __init__(
        self,
        journal: Journal,
        past: Past,
        session_store: SessionStore,
        choice: EngineChoice,
        menu: EngineMenu,
        hub_tools: HubTools,
        limits: Limits,
    ) -> None:
        hub = hub_tools.hub
        self.id = journal.heading.id
        self.choice = choice
        self.cwd = Path(journal.heading.cwd)
        self.settings = Settings(journal, choice, menu, hub.gate)
        # For the front to set as soon as it has the session.
        self.editor: Editor | None = None
        self.login = Login()
        self.system_prompt: str | None = None
        self.opening = Opening()
        self._journal = journal
        self._session_store = session_store
        self._leg = Leg(kind="resume" if past.has_runs else "root")
        self._menu = menu
        self._hub = hub
        self._hub_tools = hub_tools
        self._instructions = Instructions(hub, journal.state, lambda: hub_tools.budget.instruction_chars)
        self._driver = Driver(hub, self.settings, self._instructions)
        self._limits = limits
        self._stream = EventStream(self._on_pressure)
        self._runs = RunQueue(choice.kind, past.ids, self._stream.put, limits.max_queued_prompts)
        self._emit = self._runs.admit
        goal = past.goal and past.goal.paused()  # No engine resumes a goal by itself.
        self._control = RunControl(self.id, choice.kind, self._runs, self._driver, goal)
        self._prompts = ServerPrompts(hub_tools, self.settings, self._emit)
        checkpoints = session_store.checkpoints(self.id, self.cwd)
        tracker = Tracker(checkpoints, self._stream, self._emit, has_runs=past.has_runs)
        self._undo = UndoCommands(tracker, self._control, journal, self.history, self.cwd)
        self.tap(tracker.observe)
        self._dispatcher = Dispatcher(
            self._control,
            self._driver,
            self.settings,
            self._stream,
            hub,
            self._prompts,
            self._undo,
            limits,
        )
        self._lifetime = anyio.CancelScope()
        self.tap(journal.write)
        if spans := self._control.spans:
            self.tap(spans.observe)
        if audit.listeners:
            from trunkline.telemetry.auditing.sessions import SessionAudit

            self.tap(SessionAudit(self.id, hub.ledger_scope.client).observe)
        journal.on_trouble = self._warn_of_store
        self._findings = FindingWatch(past.doubts, hub.ledger_scope, journal, self._emit)
        self.tap(self._findings.observe)
        self._findings.tell(past.found)  # Now, so that a front finds them in the history that it loads.

    @property
    def is_closed(self) -> bool:
        return self._lifetime.cancel_called

    @property
    def is_handed_over(self) -> bool:
        return self.choice.entry != self._menu.home.entry

    def history(self) -> Iterator[ev.Event]:
        """The stored events so far, redacted."""
        return self._session_store.events(self.id)

    def tap(self, observe: Callable[[ev.Event], None]) -> None:
        """Show `observe` each event or text batch as it happens, whether or not the reader keeps up."""
        self._stream.taps.append(observe)

    def _prompts_changed(self) -> None:
        if self._control.is_wired:
            self._switch.prompts_changed()

    async def live(self, folder: Callable[[], Path], serve_endpoint: ServeEndpoint) -> None:
        """Run until `close`. `folder` is for this session alone."""
        engines_lock = None
        try:
            with self._lifetime:
                self._undo.tracker.warm_up()
                await self._hub.take_baseline()
                engines_lock = await self._session_store.wait_for_last_engine(self.id)
                self._control.missed = MissedNotes(
                    self._hub, self._instructions, self._journal.state, self._handover
                )
                self._control.tools = SessionTools(
                    self._hub_tools, self._control.missed, self.choice.call_limit_sec, self._control.locate
                )
                if self.opening.opens_urls:
                    self._control.tools.can_ask = forms.WITH_URLS
                async with serve_endpoint(
                    self._control.tools, folder, self._limits, self._control.tools.has_room
                ) as endpoint:
                    await self._drive(folder, endpoint, (engines_lock.fd,) if engines_lock else ())
        except Exception as error:  # A fault in one session's adapter must not end the others.
            log.exception("session %s failed", self.id)
            self._control.fail_everything(f"Trunkline failed: {error!r}. Start a new session.")
        finally:
            self._lifetime.cancel()
            await self._undo.close()
            self._driver.end()
            self._prompts.close()
            self._hub.close()
            self._journal.close()
            self._stream.end()
            if engines_lock:
                engines_lock.release()

    def _handover(self, known_runs: int) -> str | None:
        from trunkline.sessions.prompt.handover import handover

        self._journal.require_saved()
        room, checkpoints = self._hub_tools.budget.result_chars, self._undo.tracker.record
        return handover(self.history(), known_runs, room, checkpoints, self.cwd)

    def _supervise(
        self,
        group: TaskGroup,
        folder: Callable[[], Path],
        endpoint: Callable[[], Endpoint],
        inherited_fds: tuple[int, ...],
        choice: EngineChoice,
    ) -> Supervisor:
        environment, tracker = EngineEnvironment(choice), self._undo.tracker

        def is_current() -> bool:
            return self._control.supervisor.environment is environment

        def on_lost(ending: str) -> None:
            if is_current():
                self._dispatcher.on_engine_lost(ending)

        def load_parsers() -> None:
            """The gate imports them at its first use, for which this engine's first tool would wait."""
            if "always" in choice.adapter.gated.values():
                self._hub.needs_of(Use())

        listener = EngineListener(
            self._control,
            self.settings,
            self._instructions,
            self._hub_tools,
            self._journal.state,
            lambda: self.is_closed,
            is_current,
        )
        context = EngineContext(
            session_id=self.id,
            cwd=self.cwd,
            argv=choice.argv,
            env=environment.variables,
            folder=folder(),
            endpoint=endpoint(),
            limits=self._limits,
            emit=listener.hear,
            claim_hub_call=self._control.tools.claim,
            instructions=self._instructions,
            chosen=self.settings.for_engine,
            memory=self._journal.state.engine_memory,
            save_memory=self._journal.save,
            permissions=SessionPermissions(self._hub, self._runs, self.settings),
            editor=self.editor and WatchedEditor(self.editor, tracker.project, tracker.saw_unsaved),
            # It may hold a key, which is for the gateway's own engine alone.
            login=self.login if choice.entry == self._menu.home.entry else Login(),
            opening=self.opening,
            is_hub_tool=self._control.tools.has,
            is_prompt_waiting=lambda: bool(self._runs.waiting),
            hide_archived=self._session_store.hide,
            calls_tools_from_scripts=self._hub_tools.serve_scripts,
            inherited_fds=inherited_fds,
            saved_keys=saved_keys,
            remember_handshake=choice.remember_handshake,
        )
        return Supervisor(choice.adapter(context), choice, environment, group, on_lost, load_parsers)

    async def _drive(
        self, folder: Callable[[], Path], endpoint: Callable[[], Endpoint], inherited_fds: tuple[int, ...]
    ) -> None:
        def restore_folder() -> None:
            engine = self._control.supervisor.engine
            engine.context = replace(engine.context, folder=folder(), endpoint=endpoint())

        async with anyio.create_task_group() as group:
            supervise = partial(self._supervise, group, folder, endpoint, inherited_fds)
            self._take_up(supervise(self.choice))
            self._switch = EngineSwitch(
                self._menu,
                self._control,
                self.settings,
                self._journal,
                partial(self._session_store.count_runs, self.id),
                supervise,
                self._take_up,
                self._engine_changed,
            )
            self._announce_wiring()
            group.start_soon(supervised, f"the findings of session {self.id}", self._findings.follow)
            try:
                await self._driver.drive(
                    self._switch,
                    self._control.tools,
                    self._runs,
                    self._dispatcher.start_prompt,
                    restore_folder,
                    self._findings.catch_up,
                    self._dispatcher.prepare_prompt,
                )
            finally:
                self._hub.close()  # Now, so that the servers and the engine stop side by side.

    def _take_up(self, supervisor: Supervisor) -> None:
        self._control.take_up(supervisor)
        self._hub_tools.fit(supervisor.engine.window_tokens or self._journal.state.window_tokens)

    def _announce_wiring(self) -> None:
        hub_tools, instructions = self._hub_tools, self._instructions
        instructions.gather(self.system_prompt, self.cwd, self._hub.context.instructions_file)
        self._manifest = ManifestReporter(hub_tools, self._emit)
        self._announce_engine()
        self._emit(self.settings.info())
        self._manifest.announce_start(instructions.problems)
        self.settings.tell_of_unbound_rules(self._hub.rules_by_file, self._emit)
        self._control.is_wired = True
        self._prompts.start()
        self._hub.on_change = hub_tools.on_change = self._announce_changes

    def _engine_changed(self) -> None:
        self.choice, self._leg = self._control.supervisor.choice, Leg(kind="resume")
        self._manifest.announce_changes()
        self._announce_engine()
        self._announce_changes()

    def _announce_engine(self) -> None:
        engine = self._control.supervisor.engine
        info = EngineInfo(kind=self.choice.kind, capabilities=list(engine.capabilities))
        reports = self._instructions.reports(engine.instruction_delivery)
        self._emit(self._manifest.manifest(self._leg, info, reports))

    def _announce_changes(self) -> None:
        if not self._stream.is_backed_up:
            self._manifest.announce_changes()
            self.settings.tell_of_unbound_rules(self._hub.rules_by_file, self._emit)
            self._control.tools.announce_changes()
            self._prompts.hub_changed()

    def _on_pressure(self, backed_up: bool) -> None:
        if self._control.is_wired:
            self._control.set_paused(backed_up)
            self._announce_changes()

    def _warn_of_store(self, text: str) -> None:
        log.warning("%s", text)
        # Not now: this is called while another event is on its way.
        notice = ev.Notice(level="error", code="store_unavailable", text=text)
        asyncio.get_running_loop().call_soon(self._emit, notice)
