"""Begins, cancels and ends a session's runs.

`RunQueue` keeps the events of runs lawful. This does what goes with them: a run that ends settles its hub
calls, notes what the model missed and wakes the driver, and a cancel is repeated until the engine obeys it.
"""

import asyncio

from trunkline import telemetry
from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import RunResult
from trunkline.interfaces.engine import KEY_REFUSED
from trunkline.sessions.engines.supervisor import Driver, Supervisor
from trunkline.sessions.laws.queue import RunQueue
from trunkline.sessions.laws.run import Run
from trunkline.sessions.prompt.missed import MissedNotes
from trunkline.sessions.tools.session_tools import SessionTools

_CANCEL_TRIES = 3
_CANCEL_PAUSE_SEC = 1


class RunControl:
    # The session sets these once the hub has its baseline, and then `is_wired`. Before that, commands can
    # only queue a prompt or cancel one.
    missed: MissedNotes
    tools: SessionTools
    supervisor: Supervisor

    def __init__(
        self,
        session_id: str,
        engine: str,
        runs: RunQueue,
        driver: Driver,
        goal: ev.Goal | None,
    ) -> None:
        self.engine = engine
        """What messages call it."""
        self.runs = runs
        self.goal = goal
        self.is_wired = False
        self.spans = telemetry.current.session(session_id, engine) if telemetry.current else None
        self._driver = driver
        self._cancel_timer: asyncio.TimerHandle | None = None
        self._held_result: RunResult | None = None
        """The engine's, while the run stays open for a call that the user was asked about."""

    def take_up(self, supervisor: Supervisor) -> None:
        """From now on, runs are with its engine."""
        self.supervisor, self.engine = supervisor, supervisor.choice.title
        self.runs.change_engine(supervisor.choice.kind)

    def begin(self, prompt: cmd.Prompt | None, *, is_for_goal: bool = True) -> Run:
        run = self.runs.begin(prompt, is_for_goal=is_for_goal)
        if self.spans:
            run.trace = self.spans.carrier()
        return run

    def engine_began(self, *, is_for_goal: bool) -> None:
        """If a run is open, the engine's work joins it, and will end it."""
        self._held_result = None
        self._stop_command()
        if self.runs.current is None:
            self.begin(None, is_for_goal=is_for_goal)

    def engine_finished(self, result: RunResult, *, continues: bool) -> None:
        """The hub can make a call without the model, so a question outlasts the model's patience."""
        may_wait = self.runs.live and not continues and result.status not in ("failed", "cancelled")
        if may_wait and self.tools.await_asked_calls(self._release_result):
            self._held_result = result
            text = "The model has stopped waiting, but a call that you allow still runs."
            self.runs.admit(ev.Notice(level="info", code="call_outlasts_model", text=text))
        else:
            self.finish(result, continues=continues)

    def _release_result(self) -> None:
        if self._held_result:
            self.finish(self._held_result)

    def fail(self, code: str, message: str) -> None:
        self.finish(ev.failed(code, message).result)

    def finish(self, result: RunResult, *, continues: bool = False) -> None:
        run = self.runs.current
        assert run
        self._held_result = None
        if run.stop_command:
            run.stop_command()
        if self._cancel_timer:
            self._cancel_timer.cancel()
        if result.error and result.error.code == KEY_REFUSED:
            self.supervisor.environment.key_was_refused()
        if self.is_wired:
            self.end_calls(run, completed=result.status == "completed" and not run.is_cancelled)
        if run.is_cancelled and self.goal and self.goal.state == "active":
            self.goal = self.goal.paused()
            self.runs.admit(ev.Goal(state="paused"))
        continues = continues and not run.is_cancelled
        self.runs.finish(result, continues=continues)
        if continues:  # Now, so that it gets its ending even if the engine never begins it.
            self.begin(None)
        self._driver.wake()

    def end_calls(self, run: Run, *, completed: bool) -> None:
        self.tools.run_ended()
        is_lost = self.supervisor.is_retired
        self.missed.run_ended(run.cut_off_calls(), completed=completed, engine_lost=is_lost)

    def cancel(self) -> None:
        self.runs.cancel_waiting()
        self.cancel_run()

    def cancel_run(self) -> None:
        if run := self.runs.live:
            run.is_cancelled = True
            if run.stop_command:
                self._stop_command()
                return
            if not self._held_result:
                self._insist_on_cancel(_CANCEL_TRIES)
            run.withdraw_requests()
            self.tools.cancel_all("the user cancelled the run")
            self._release_result()

    def _stop_command(self) -> None:
        if (run := self.runs.current) and run.stop_command and run.stop_command():
            self.finish(RunResult(status="cancelled"))

    def _insist_on_cancel(self, tries_left: int) -> None:
        """One cancel can be lost: a shell command may swallow it, or it may stop other work than ours."""
        if tries_left:
            loop = asyncio.get_running_loop()
            self._cancel_timer = loop.call_later(_CANCEL_PAUSE_SEC, self._insist_on_cancel, tries_left - 1)
            self.supervisor.engine.send(cmd.Cancel())
            return
        self.supervisor.retire()
        text = f"{self.engine} ignored the cancel, so it was stopped. The next prompt restarts it."
        self.runs.admit(ev.Notice(level="warning", code="engine_stopped", text=text))
        self.finish(RunResult(status="cancelled"))

    def stop_engine(self, reason: str) -> None:
        """For an engine that is past a limit."""
        self.supervisor.retire()
        self.fail("engine_stopped", f"{self.engine} {reason}, so it was stopped.")

    def fail_everything(self, message: str) -> None:
        if self.runs.current:
            self.fail("internal", message)
        while self.runs.waiting:
            self.begin(self.runs.waiting.popleft())
            self.fail("internal", message)

    def locate(self, tool: str) -> tuple[Run, str | None] | None:
        """The run that a hub call to `tool` belongs to, and the engine's own call that it is made from."""
        engine = self.supervisor.engine
        engine.flush()  # The text before a call must come before its card.
        return (run, engine.enclosing_call(tool)) if (run := self.runs.live) else None

    def set_paused(self, paused: bool) -> None:
        self.supervisor.engine.set_paused(paused)
        self.tools.set_paused(paused)
