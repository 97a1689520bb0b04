"""Turns one openseek process's lines into events. No I/O."""

from typing import assert_never

from trunkline.events import union as ev
from trunkline.sessions.steers import Steers
from trunkline_openseek import reports, wire
from trunkline_openseek.calls import Calls


class Translator:
    def __init__(self, calls: Calls, steers: Steers) -> None:
        self.turns_owed = 0
        """Lines carry no turn id. A prompt can cross a turn that a goal starts; the run then covers both."""
        self._calls = calls
        self._steers = steers
        self._turn_has_begun = False
        self._reasoning_was_streamed = False

    def prompt_sent(self) -> None:
        self.turns_owed += 1
        self._turn_has_begun = False

    def translate(self, line: wire.AnyLine) -> list[ev.Event]:
        if isinstance(line, wire.StepLine):
            return self._step(line)
        if isinstance(line, wire.CallLine):
            return self._calls.translate(line)
        if isinstance(line, wire.Ending):
            self._calls.turn_ended()
            return self._end_turn(reports.ending(line))
        if isinstance(line, wire.GoalLine):
            return [reports.goal(line)]
        if isinstance(line, wire.CompactionLine):
            return [reports.compaction(line)]
        if isinstance(line, wire.McpLine):
            return [reports.mcp(line)]
        if isinstance(line, wire.ProcessLine):
            return [reports.process(line)]
        match line:
            case wire.GoalContinue():
                self.turns_owed += 1
                return [ev.RunStart(cause="goal"), ev.Goal(state="active", remaining=line.remaining)]
            case wire.SteerApplied():
                if line.kind == "prompt":
                    return [self._steers.report("applied")]
                return [ev.SteeringInjected(source=line.kind, preview=line.content)]
            case wire.SteerDropped():
                return [self._steers.report("blocked")]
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
                return [ev.TextDelta(delta=line.content)]
            case wire.ReasoningDelta():
                self._reasoning_was_streamed = True
                return [ev.ReasoningDelta(delta=line.content)]
            case wire.AgentStep():
                self._turn_has_begun, self._reasoning_was_streamed = True, False
                return []
            case wire.AssistantMessage():
                return [ev.TextEnd(content=line.content)]
            case wire.ReasoningMessage():
                return [] if self._reasoning_was_streamed else [ev.ReasoningDelta(delta=line.content)]
            case wire.Usage():
                return [reports.usage(line.usage)]
            case wire.StreamRetry():
                self._reasoning_was_streamed = False
                retry = ev.Status(phase="retrying", detail=line.reason, attempt=line.attempt)
                return [ev.TextRetracted(reason=line.reason), retry]
            case _:
                assert_never(line)

    def _end_turn(self, done: ev.Done) -> list[ev.Event]:
        self.turns_owed = max(0, self.turns_owed - 1)
        result = done.result
        if self.turns_owed == 0:
            return [done]
        if result.error:
            return [ev.Notice(level="error", code=result.error.code, text=result.error.message)]
        return [ev.TextEnd(content=result.answer)] if result.answer else []
