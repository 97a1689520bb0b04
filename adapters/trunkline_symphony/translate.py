"""Turns Symphony's frames into events. No I/O."""

import time
from collections import deque
from typing import assert_never

from trunkline.events import union as ev
from trunkline.events.parts import UNKNOWN_USAGE, RunResult, RunStatus, TaskUsage, Usage
from trunkline.events.steers import Steers
from trunkline_symphony import wire
from trunkline_symphony.calls import Calls, card_id

# After these errors no `done` follows.
_RUN_REFUSED = ("prompt is required", "attachments must be", "run rejected")
_LINE_REFUSED = ("invalid JSON command", "invalid command")
_STEER_REFUSED = "steer requires an active run"
_LIMITS: dict[str, RunStatus] = {
    "max_turns": "max_steps",
    "max_tool_calls": "max_steps",
    "max_tokens": "max_tokens",
}


class Translator:
    def __init__(self, calls: Calls) -> None:
        self.steers = Steers()
        self._calls = calls
        self.forget_run()

    def forget_run(self) -> None:
        self.run_has_started = False
        self.unapplied_steers: deque[str] = deque()
        self._model: str | None = None
        self._outcome: RunResult | None = None
        self._last_error: str | None = None
        self._spawning_calls: dict[str | None, str] = {}
        """By child id. A child's events name no call, so this is how they nest."""
        self._usage: dict[str | None, wire.Usage] = {}
        self._calls.run_ended()

    def drop_steers(self) -> list[ev.Event]:
        """Symphony loses the steers that a run has not used by its end, and says nothing."""
        lost, self.unapplied_steers = self.unapplied_steers, deque()
        return [self.steers.report("blocked", text) for text in lost]

    def translate(self, frame: wire.AnyPayload | wire.Error | wire.Done | wire.Other) -> list[ev.Event]:
        if isinstance(frame, wire.Payload):
            return self._payload(frame)
        match frame:
            case wire.Error():
                return self._error(frame)
            case wire.Done():
                return self._done(frame)
            case wire.Other():
                if frame.name == "input_requested":
                    return []  # It repeats the `question_asked` before it.
                return [ev.EngineEvent(engine="symphony", name=frame.name, data=frame.data)]
            case _:
                assert_never(frame)

    def card_of(self, call: wire.TrunklineCall) -> str:
        return card_id(self._origin(call)[1], call.tool_call_id)

    def _origin(self, payload: wire.Payload) -> tuple[str | None, str | None]:
        """The subagent that it comes from, and the call that started that."""
        child = payload.agent_id if payload.parent_id else None
        return child, self._spawning_calls.get(child, child) if child else payload.parent_call_id

    def _payload(self, payload: wire.AnyPayload) -> list[ev.Event]:
        child, parent = self._origin(payload)
        if isinstance(payload, wire.StepPayload):
            events = self._step(payload, parent)
        elif isinstance(payload, wire.CallPayload):
            events = self._calls.translate(payload, parent)
        elif isinstance(payload, wire.AgentPayload):
            return [self._agent(payload)]
        else:
            if child is None:  # A child's own ending is reported again by its parent.
                self._note_outcome(payload)
            return []
        if parent:
            for event in events:
                assert isinstance(event, ev.Stamped)
                event.parent_tool_call_id, event.source_task_id = parent, child
        return events

    def _step(self, payload: wire.StepPayload, parent: str | None) -> list[ev.Event]:
        match payload:
            case wire.TextDelta():
                return [ev.TextDelta(delta=payload.delta)]
            case wire.ReasoningDelta():
                return [ev.ReasoningDelta(delta=payload.delta)]
            case wire.ModelRetryScheduled():
                if payload.resets_stream:
                    return [ev.TextRetracted(reason=payload.reason), _retry(payload)]
                return [_retry(payload)]
            case wire.Usage():
                self._usage[parent] = payload
                return []
            case wire.TurnCompleted():
                return [_turn_end(self._usage.pop(parent, None), payload)]
            case wire.Context():
                return [ev.ContextUsage(used_tokens=payload.tokens_used, window_tokens=payload.context_limit)]
            case wire.CompactionStarted():
                return [
                    ev.Notice(level="info", code="compacting", text="Symphony is compacting its context.")
                ]
            case wire.CompactionCompleted():
                return [_compaction(payload)]
            case wire.MessageInjected():
                if payload.source != "user":
                    notification = {"task_type": "background_agent", "text": str(payload.content)}
                    return [ev.TaskNotification(notification=notification)]
                if self.unapplied_steers:
                    self.unapplied_steers.popleft()
                return [self.steers.report("applied", wire.text_of(payload.content))]
            case _:
                assert_never(payload)

    def _agent(self, payload: wire.AgentPayload) -> ev.TaskProgress:
        task = ev.TaskProgress(
            task_id=payload.child_id, status="running", usage=TaskUsage(), name=payload.label
        )
        match payload:
            case wire.AgentSpawned():
                self._spawning_calls[payload.child_id] = payload.tool_call_id or payload.child_id
                task.model = payload.model_id
            case wire.AgentCompleted():
                total = (payload.usage or {}).get("total_tokens")
                task.status, task.usage.total_tokens = "completed", total if type(total) is int else None
            case wire.AgentFailed():
                task.status = "failed"
            case _:
                assert_never(payload)
        task.parent_tool_call_id = self._spawning_calls.get(payload.child_id)
        return task

    def _note_outcome(self, payload: wire.RunPayload) -> None:
        """The outcome is here. `done` only marks the end, and calls an interrupted run `errored`."""
        match payload:
            case wire.RunStarted():
                self.run_has_started, self._model = True, payload.model_id
            case wire.RunCompleted():
                self._outcome = RunResult(status="completed", answer=payload.output_text)
            case wire.RunCancelled():
                self._outcome = RunResult(status="cancelled")
            case wire.RunFailed():
                message = f"Symphony failed: {payload.error_type}: {payload.message}"
                self._outcome = ev.failed("run_failed", message).result
            case wire.RunLimitExceeded():
                status = _LIMITS.get(payload.limit)
                self._outcome = (
                    RunResult(status=status) if status else ev.failed(payload.limit, payload.message).result
                )
            case _:
                assert_never(payload)

    def _error(self, error: wire.Error) -> list[ev.Event]:
        text = f"Symphony: {error.message}"
        if error.message.startswith(_STEER_REFUSED):
            return []  # It met the end of the run, which reports every steer that was not applied.
        if error.message.startswith(_RUN_REFUSED) and not self.run_has_started:
            return [*self.drop_steers(), ev.failed("run_refused", text)]
        if error.request_id or error.message.startswith(_LINE_REFUSED):
            return [ev.Notice(level="warning", code="command_error", text=text)]
        self._last_error = text
        return []

    def _done(self, done: wire.Done) -> list[ev.Event]:
        result = self._outcome
        if done.status == "errored" and (result is None or result.status == "completed"):
            result = ev.failed("errored", self._last_error or "Symphony failed, and gave no cause.").result
        result = result or RunResult(status="cancelled" if done.status == "interrupted" else "completed")
        result.model = self._model
        lost = self.drop_steers()
        self.forget_run()
        return [*lost, ev.Done(result=result)]


def _retry(retry: wire.ModelRetryScheduled) -> ev.Status:
    wait_ms = round(retry.retry_after * 1000)
    return ev.Status(
        phase="rate_limited" if retry.reason == "rate_limit" else "retrying",
        detail=retry.reason,
        attempt=retry.attempt,
        retry_in_ms=wait_ms,
        retry_at_ms=round(time.time() * 1000) + wait_ms,
    )


def _turn_end(usage: wire.Usage | None, turn: wire.TurnCompleted) -> ev.TurnEnd:
    # It gives no finish reason, so an answer that was cut short looks like any other.
    event = ev.TurnEnd(
        usage=UNKNOWN_USAGE, usage_missing=True, stop_reason="toolUse" if turn.had_tool_calls else None
    )
    if usage and not usage.estimated:
        prompt = usage.prompt_tokens
        event.usage = Usage(
            input_tokens=prompt, total_input_tokens=prompt, output_tokens=usage.completion_tokens
        )
        event.usage_missing = None
    return event


def _compaction(done: wire.CompactionCompleted) -> ev.Event:
    trigger: ev.Trigger = "manual" if done.manual else "auto"
    before, after = done.estimated_tokens_before, done.estimated_tokens_after
    if after >= before and done.message_count_after >= done.message_count_before:
        return ev.CompactionOutcome(outcome="noop", trigger=trigger)
    return ev.Compacted(
        trigger=trigger, tokens_before=before, tokens_after=after, freed_tokens=max(0, before - after)
    )
