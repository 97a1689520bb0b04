"""Turns one openseek process's lines into events, and what the user says into its content. No I/O."""

from typing import assert_never

from trunkline.events import union as ev
from trunkline.events.commands import Prompt, Steer
from trunkline.events.record import Json
from trunkline.events.steers import Steers
from trunkline_openseek import keys, wire
from trunkline_openseek.engine import reports
from trunkline_openseek.engine.background import AutoGoal, Jobs
from trunkline_openseek.engine.tool_calls import Calls
from trunkline_openseek.engine.unheard import SentCommands


class Translator:
    def __init__(
        self, calls: Calls, steers: Steers, goal: AutoGoal, sent: SentCommands, window: int | None
    ) -> None:
        self.turns_owed = 0
        """Lines carry no turn id. After a cancel or a timeout a prompt can cross a goal's turn, and the run
        then covers both."""
        self.held: ev.Done | None = None
        """A turn's ending, until it is known whether the goal starts another."""
        self.has_stepped = False
        self.step_has_text = False
        self.jobs = Jobs()
        self._sent = sent
        self._calls = calls
        self._steers = steers
        self._goal = goal
        self._window = window
        self._turn_has_begun = False
        self._reasoning_was_streamed = False

    def work_sent(self) -> None:
        """A prompt or a compaction."""
        self.turns_owed += 1
        self._turn_has_begun = False

    def release(self) -> list[ev.Event]:
        done, self.held = self.held, None
        return [done] if done else []

    def translate(self, line: wire.AnyLine) -> list[ev.Event]:
        if not isinstance(line, wire.Ending) and (relayed := keys.unpack_event(line.relayed)):
            parent = relayed.parent_tool_call_id if isinstance(relayed, ev.Stamped) else None
            return [*self._calls.start_gateways_calls(parent), relayed]
        if isinstance(line, wire.StepLine):
            return self._step(line)
        if isinstance(line, wire.CallLine):
            return self._calls.translate(line)
        if isinstance(line, wire.Ending):
            self._calls.turn_ended()
            finished = isinstance(line, wire.AgentFinished | wire.ContextYield)
            return self._end_turn(reports.ending(line), hold=finished and self._goal.may_continue)
        if isinstance(line, wire.GoalLine):
            self._goal.follow(line)
            return [reports.goal(line), *([] if self._goal.may_continue else self.release())]
        if isinstance(line, wire.CompactionFinished | wire.CompactionFailed):
            return [reports.compaction(line), *self._end_turn(reports.compaction_ending(line))]
        if isinstance(line, wire.CompactionLine):
            self._begin_turn()
            return [reports.compaction(line)]
        if isinstance(line, wire.McpLine):
            return [reports.mcp(line)]
        if isinstance(line, wire.JobChanged) and (events := self.jobs.follow(line.job)) is not None:
            return events
        if isinstance(line, wire.ProcessLine):
            return [reports.process(line)]
        match line:
            case wire.GoalContinue():
                return self._continue(line)
            case wire.SteerApplied():
                if line.kind == "prompt":
                    self._sent.steer_reported()
                    return [self._steers.report("applied", line.content)]
                return [ev.SteeringInjected(source=line.kind, preview=line.content)]
            case wire.SteerDropped():
                self._sent.steer_reported()
                return [self._steers.report("blocked", line.content)]
            case wire.CommandError():
                text = f"openseek refused the command: {line.error}"
                if self.turns_owed and not self._turn_has_begun:  # A refused prompt gets no ending.
                    return self._end_turn(ev.failed("command_error", text))
                return [ev.Notice(level="error", code="command_error", text=text)]
            case _:
                assert_never(line)

    def _step(self, line: wire.StepLine) -> list[ev.Event]:
        match line:
            case wire.AssistantDelta():
                self.step_has_text |= bool(line.content)
                return [ev.TextDelta(delta=line.content)]
            case wire.ReasoningDelta():
                self._reasoning_was_streamed = True
                return [ev.ReasoningDelta(delta=line.content)]
            case wire.AgentStep():
                self._begin_turn()
                self._calls.step_began()
                self.has_stepped, self.step_has_text, self._reasoning_was_streamed = True, False, False
                return []
            case wire.AssistantMessage():
                return [ev.TextEnd(content=line.content)]
            case wire.ReasoningMessage() if self._reasoning_was_streamed:
                return []
            case wire.ReasoningMessage() if self.step_has_text:  # It led to that text, so cannot follow it.
                return [ev.EngineEvent(engine="openseek", name="reasoning_message", data=line.model_dump())]
            case wire.ReasoningMessage():
                return [ev.ReasoningDelta(delta=line.content)]
            case wire.Usage():
                step = reports.usage(line.usage)
                used = step.usage.total_input_tokens + step.usage.output_tokens
                context = ev.ContextUsage(used_tokens=used, window_tokens=self._window)
                return [step] if step.usage_missing else [step, context]
            case wire.StreamRetry():
                self.step_has_text = self._reasoning_was_streamed = False
                retry = ev.Status(phase="retrying", detail=line.reason, attempt=line.attempt)
                return [ev.TextRetracted(reason=line.reason), retry]
            case _:
                assert_never(line)

    def _begin_turn(self) -> None:
        self._turn_has_begun = True
        if self.turns_owed == 1:  # With more, this is the goal's turn, and ours is queued behind it.
            self._sent.work_began()

    def _continue(self, line: wire.GoalContinue) -> list[ev.Event]:
        self.turns_owed += 1
        if self.held and self._goal.was_cancelled:
            self.held = None  # The cancel is on its way to this turn, whose ending will end the run.
            return []
        if self.held:
            self.held.continues = True
        begun = [*self.release(), ev.RunStart(cause="goal")]
        if self._goal.was_cancelled:  # This turn crossed the cancel, and is the last.
            return begun
        return [*begun, ev.Goal(state="active", remaining=line.remaining)]

    def _end_turn(self, done: ev.Done, *, hold: bool = False) -> list[ev.Event]:
        self.turns_owed = max(0, self.turns_owed - 1)
        result = done.result
        if self.turns_owed == 0:
            self._sent.work_ended()
            self.held = done
            return [] if hold else self.release()
        if result.error:
            return [ev.Notice(level="error", code=result.error.code, text=result.error.message)]
        return [ev.TextEnd(content=result.answer)] if result.answer else []


def content_of(said: Prompt | Steer, *, takes_images: bool) -> Json:
    if not said.attachments:
        return {"text": said.text}
    if not takes_images:
        return {"text": f"{said.text}\n\n[The user attached an image, which you cannot be shown.]"}
    text = [{"type": "text", "text": said.text}] if said.text else []
    images = [{"type": "image", "media_type": it.media_type, "data": it.data} for it in said.attachments]
    return {"content": text + images}
