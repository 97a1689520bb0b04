"""openseek's rules for queueing, cancel and EOF, on top of a session. No I/O.

The queue is kept here, and the session gets one piece of work at a time: a session's cancel would end its
waiting prompts too, and openseek's lets them start.
"""

from collections import deque
from collections.abc import Callable

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline_openseek import wire
from trunkline_openseek.commands import Command, CommandError
from trunkline_openseek.front.approvals import Approvals, Policy
from trunkline_openseek.front.goals import Goals
from trunkline_openseek.front.steering import Steering
from trunkline_openseek.front.translate import Transcriber

_GOALS_TURN = Command("prompt")


class Scheduler:
    def __init__(
        self, send: Callable[[cmd.Command], None], transcriber: Transcriber, policy: Policy, limit: int
    ) -> None:
        self._send = send
        self._transcriber = transcriber
        self._limit = limit
        self._approvals = Approvals(policy, send)
        self._steering = Steering(send, transcriber, limit)
        self._goals = Goals(send, transcriber, limit)
        self._queue: deque[Command] = deque()
        self._sent: Command | None = None
        """Work whose run has not begun."""
        self._running: Command | None = None
        self._input_ended = False

    @property
    def is_finished(self) -> bool:
        return self._input_ended and not (self._queue or self._sent or self._running)

    def accept(self, command: Command) -> None:
        match command.name:
            case "cancel":
                self._goals.automatic = None
                self._send(cmd.Cancel())
            case "approval":
                self._approvals.answer(command.approval_id, allow=command.allow)
            case "steer":
                self._steer(command)
            case "jobs_snapshot":
                self._transcriber.put([wire.JobsSnapshot(**command.ids, jobs=[])])
            case "job_stop":
                self._transcriber.put([wire.JobStopResult(**command.ids, outcome="not_found")])
            case "goal" if self._is_in_turn and not self._queue:
                self._goals.set(command, in_turn=True)
            case _ if len(self._queue) >= self._limit:
                raise CommandError(f"{self._limit} commands are waiting already (limits.max_queued_prompts).")
            case _:
                self._queue.append(command)
                self._start_waiting_work()

    def end_input(self) -> None:
        self._input_ended = True
        self._approvals.end_input()

    def give_up(self) -> None:
        """Start nothing more."""
        self._input_ended = True
        self._queue.clear()

    def observe(self, event: ev.Event) -> None:
        if event.type == "run_start":
            self._begin(event)
        elif event.type == "done":
            self._end(event)
            self._start_waiting_work()
        elif event.type == "human_input":
            if event.source == "steer" and event.delivery == "applied":
                self._steering.applied(event.text)
        elif event.type == "goal":
            self._goals.observe(event)
        elif shown := self._approvals.admit(event):
            self._transcriber.show(shown)

    @property
    def _is_in_turn(self) -> bool:
        return self._running is not None and self._running.name == "prompt"

    def _steer(self, steer: Command) -> None:
        if any(work and work.name == "prompt" for work in (self._running, self._sent, *self._queue)):
            self._steering.hold(steer)
            if self._is_in_turn:
                self._steering.release()
        else:
            self._steering.drop(steer)

    def _start_waiting_work(self) -> None:
        while self._queue and not (self._sent or self._running):
            work = self._queue.popleft()
            if work.name == "goal":
                self._goals.set(work, in_turn=False)
            elif work.name == "compact" and not self._transcriber.last_sequence:
                self._transcriber.put([wire.CompactionFailed(error="nothing to compact")])
            else:
                self._sent = work
                try:
                    self._send(self._steering.with_context(work) if work.name == "prompt" else cmd.Compact())
                except cmd.CommandRefused as refusal:  # openseek would have taken it, so it needs an ending.
                    self._begin(ev.RunStart(cause="prompt"))
                    self._end(ev.failed("refused", str(refusal)))

    def _begin(self, start: ev.RunStart) -> None:
        if start.cause == "goal" or (work := self._sent) is None:
            self._running = _GOALS_TURN
            self._transcriber.begin_goal_turn()
            return
        self._running, self._sent = work, None
        if work.name == "compact":
            self._transcriber.begin_compaction()
        else:
            self._transcriber.begin_turn(work)
            self._steering.release()

    def _end(self, done: ev.Done) -> None:
        self._transcriber.show(done)
        self._running = None
        self._steering.turn_ended()
        if done.continues and self._queue:
            # Waiting work goes first. The engine cannot see it, and has begun the goal's next turn already.
            self._send(cmd.Cancel())
            if self._goals.automatic and not self._input_ended:
                self._goals.set(self._goals.automatic, in_turn=True)
