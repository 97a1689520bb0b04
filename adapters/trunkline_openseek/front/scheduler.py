"""openseek's rules for queueing, goals, steers, cancel and EOF, on top of a session.

The queue is kept here, and the session gets one piece of work at a time: a session's cancel would end its
waiting prompts too, and openseek's lets them start.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.prompt_text import split_command
from trunkline_openseek import wire
from trunkline_openseek.commands import Command, CommandError
from trunkline_openseek.engine.archive import images_in
from trunkline_openseek.front.approvals import Approvals, Policy
from trunkline_openseek.front.translate import Transcriber

_GOALS_TURN = Command("prompt")


class Goals:
    """Sets the session's goal, and tells the client of each change once."""

    def __init__(self, send: Callable[[cmd.Command], None], transcriber: Transcriber, limit: int) -> None:
        self.automatic: Command | None = None
        """The command that set the goal, for as long as it starts turns."""
        self._send = send
        self._transcriber = transcriber
        self._stands = False
        self._echoes: deque[str | None] = deque(maxlen=limit)
        """Changes that the client has been told of, and that the engine has yet to report."""

    def set(self, goal: Command, *, in_turn: bool) -> None:
        """Between turns it is reported at once, since the next prompt or EOF would overtake the engine."""
        text = goal.text or None
        try:
            self._send(cmd.SetGoal(text=text, auto=goal.auto))
        except cmd.CommandRefused as refusal:
            # Not a `command_error`, which a client could take for the refusal of its next prompt.
            error = wire.SessionError(error=str(refusal))
            self._transcriber.put([error] if self._stands else [error, wire.GoalUpdated()])
            return
        self.automatic = goal if goal.auto else None
        if not (text or self._stands):  # The session reports no end of a goal that never stood.
            self._show(ev.Goal(state="cleared"))
        elif not in_turn:
            self._echoes.append(text)
            self._show(ev.Goal(state="active" if text else "cleared", text=text))

    def observe(self, event: ev.Goal) -> None:
        is_change = event.state == "cleared" or (event.state == "active" and event.text)
        if is_change and self._echoes and self._echoes[0] == event.text:
            self._echoes.popleft()
        else:
            self._show(event)

    def _show(self, event: ev.Goal) -> None:
        self._stands = event.state != "cleared"
        if event.state != "active":
            self.automatic = None
        self._transcriber.show(event)


class Steering:
    """Holds each steer until its turn has begun, and reports it as applied or dropped."""

    def __init__(self, send: Callable[[cmd.Command], None], transcriber: Transcriber, limit: int) -> None:
        self._send = send
        self._transcriber = transcriber
        self._limit = limit
        self._held: list[Command] = []
        """For a turn that has not begun."""
        self._sent: list[Command] = []
        self._context: list[str] = []
        """What steers of kind `command` said outside a turn."""

    def hold(self, steer: Command) -> None:
        if len(self._held) + len(self._sent) >= self._limit:
            self.drop(steer)
        elif not steer.is_blank:
            self._held.append(steer)

    def release(self) -> None:
        held, self._held = self._held, []
        self._sent += held
        for steer in held:
            with suppress(cmd.CommandRefused):  # It is then still unused when the turn ends.
                self._send(cmd.Steer(text=steer.text, attachments=images_in(steer.content)))

    def applied(self, text: str | None) -> None:
        """An engine may leave the text out, or change it."""
        if self._sent:
            place = next((place for place, steer in enumerate(self._sent) if steer.text == text), 0)
            self._transcriber.steer_applied(self._sent.pop(place))

    def turn_ended(self) -> None:
        unused, self._sent = self._sent, []
        for steer in unused:
            self.drop(steer)

    def drop(self, steer: Command) -> None:
        """Context is never dropped: it goes with the next prompt."""
        if steer.steer_kind == "prompt":
            self._transcriber.put([wire.SteerDropped(content=steer.text, **steer.ids)])
        elif len(self._context) >= self._limit:
            error = f"{self._limit} commands are waiting for a prompt already (limits.max_queued_prompts)."
            self._transcriber.put([wire.SessionError(error=error)])
        else:
            self._context.append(steer.text)
            self._transcriber.steer_applied(steer)

    def with_context(self, prompt: Command) -> cmd.Prompt:
        """A slash command has to stay first, so the context waits for another prompt."""
        plain = cmd.Prompt(text=prompt.text, attachments=images_in(prompt.content))
        if not self._context or prompt.is_blank or split_command(prompt.text)[0]:
            return plain
        context, self._context = self._context, []
        shown = [{"type": "text", "text": prompt.text}]
        return plain.model_copy(update={"text": "\n\n".join([*context, prompt.text]), "shown": shown})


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
        if start.cause != "prompt" or (work := self._sent) is None:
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
