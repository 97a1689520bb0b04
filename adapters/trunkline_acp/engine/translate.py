"""Turns an agent's `session/update` payloads, and its answer to a prompt, into events. No I/O."""

from contextlib import suppress

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.parts import UNKNOWN_USAGE, PlanEntry, RunError, RunResult, RunStats, RunStatus, Usage
from trunkline.events.record import Json, describe
from trunkline.events.roster import ROSTER_KEY, RosterDelta
from trunkline.wire import rpc
from trunkline_acp import chain
from trunkline_acp.engine import wire
from trunkline_acp.engine.calls import Calls
from trunkline_acp.engine.content import in_words, read_content
from trunkline_acp.engine.greeting import Agent
from trunkline_acp.notices import NOTICE_KEY
from trunkline_acp.wire import LOGIN_NEEDED, STOP_REASONS

_STATUSES = {reason: status for status, reason in STOP_REASONS.items()}
_READ_FROM_ACP = (None, "tool_start", "tool_end", "tool_roster_delta")


def unknown(name: object, data: object) -> ev.Event:
    return ev.EngineEvent(engine="acp", name=str(name)[:100], data=data)


class Translator:
    def __init__(self, agent: Agent, calls: Calls) -> None:
        self.calls = calls
        self._agent = agent
        self._message_id: object = None
        self._has_spoken = False

    def translate(self, update: Json) -> list[ev.Event]:
        kind = update.get("sessionUpdate")
        if kind in ("agent_message_chunk", "agent_thought_chunk") and "content" in update:
            return self._say(update, is_thought=kind == "agent_thought_chunk")
        with suppress(ValidationError):
            if (events := self._read(kind, update)) is not None:
                return events
        return [unknown(kind, update)]

    def more_text_in(self, update: Json) -> str | None:
        """If it goes on with the message, so that `translate` would give a delta and change nothing."""
        if update.get("sessionUpdate") != "agent_message_chunk" or "content" not in update:
            return None
        goes_on = self._has_spoken and update.get("messageId") == self._message_id
        return in_words(update["content"]) if goes_on and not self.calls.undescribed else None

    def end_step(self) -> list[ev.Event]:
        """ACP marks no steps. One has surely ended when the model has spoken and a call begins."""
        has_spoken, self._has_spoken = self._has_spoken, False
        return [_step(None)] if has_spoken else []

    def end_run(self, reply: rpc.Reply, *, is_command: bool) -> list[ev.Event]:
        self._has_spoken, self._message_id = False, None
        events = self.calls.run_ended()
        if not isinstance(reply, rpc.Result):
            return [*events, self._failure(reply)]
        try:
            result = wire.PromptResult.from_wire(reply.value)
        except ValidationError as error:
            text = f"The agent's answer to the prompt is malformed: {describe(error)}"
            return [*events, _failed("protocol_error", text)]
        status, usage = _STATUSES.get(result.stop_reason), _usage(result.usage)
        if status is None:
            events.append(unknown("stopReason", result.stop_reason))
        if status != "cancelled" and not is_command:
            events.append(_step(usage))
        done = _done(status or "completed")
        return [*events, _as_done(result.gateway_keys(self._agent.is_gateway), done)]

    def _say(self, chunk: Json, *, is_thought: bool) -> list[ev.Event]:
        text, events = in_words(chunk["content"]), self.calls.show_undescribed()
        self._has_spoken = True
        if is_thought:
            return [*events, ev.ReasoningDelta(delta=text)]
        earlier, self._message_id = self._message_id, chunk.get("messageId")
        if earlier is not None and earlier != self._message_id:
            events.append(ev.TextEnd(content=""))
        return [*events, ev.TextDelta(delta=text)]

    def _read(self, kind: object, update: Json) -> list[ev.Event] | None:
        keys = wire.WithMeta.from_wire(update).gateway_keys(self._agent.is_gateway)
        if chain.variant(keys) not in _READ_FROM_ACP and (event := chain.restored(keys)):
            return [event]
        if ROSTER_KEY in keys:
            return [ev.ToolRosterDelta(delta=RosterDelta.from_wire(keys[ROSTER_KEY]))]
        match kind:
            case "tool_call" if isinstance(mark := keys.get(NOTICE_KEY), dict):
                card = wire.CallReport.from_wire(update)
                text = read_content(card.content, self.calls.workspace).text or card.title
                return [ev.Notice.from_wire(mark | {"text": text})]
            case "tool_call" | "tool_call_update":
                report, announces = wire.CallReport.from_wire(update), kind == "tool_call"
                step = self.end_step() if announces and not report.is_final else []
                events = self.calls.hear(report, announces=announces)
                return None if events is None else [*step, *events]
            case "plan":
                entries = wire.Plan.from_wire(update).entries
                return [ev.Plan(entries=[PlanEntry(content=it.content, status=it.status) for it in entries])]
            case "usage_update":
                usage = wire.UsageUpdate.from_wire(update)
                context = ev.ContextUsage(used_tokens=usage.used, window_tokens=usage.size or None)
                return [context, unknown("cost", update["cost"])] if update.get("cost") else [context]
            case "notice":
                return [_notice(wire.Notice.from_wire(update), keys)]
            case "compaction_update":
                return _compaction(wire.Compaction.from_wire(update))
        return None

    def _failure(self, error: rpc.RpcError | rpc.Unreadable) -> ev.Done:
        if isinstance(error, rpc.Unreadable):
            return _failed("protocol_error", f"The agent's answer to the prompt cannot be read: {error}")
        code = "login_needed" if error.code == LOGIN_NEEDED else "agent_error"
        data = error.data if isinstance(error.data, dict) else {}
        keys = wire.WithMeta.from_wire(data).gateway_keys(self._agent.is_gateway)
        return _as_done(keys, _failed(code, self._agent.explain(error)))


def _as_done(keys: Json, read: ev.Done) -> ev.Done:
    """A run must end, whatever the keys hold."""
    return done if isinstance(done := chain.restored(keys, read), ev.Done) else read


def _done(status: RunStatus, error: RunError | None = None) -> ev.Done:
    # No stats, or the session would add up the few steps that are sure. Usage may be of one step or of all.
    return ev.Done(result=RunResult(status=status, error=error, stats=RunStats()))


def _failed(code: str, message: str) -> ev.Done:
    return _done("failed", RunError(code=code, message=message))


def _step(usage: Usage | None) -> ev.TurnEnd:
    return ev.TurnEnd(usage=usage) if usage else ev.TurnEnd(usage=UNKNOWN_USAGE, usage_missing=True)


def _usage(reported: Json | None) -> Usage | None:
    try:
        usage = wire.Usage.from_wire(reported)
    except ValidationError:
        return None
    read, written = usage.cached_read_tokens, usage.cached_write_tokens
    return Usage(
        input_tokens=usage.input_tokens,
        total_input_tokens=usage.input_tokens + (read or 0) + (written or 0),
        output_tokens=usage.output_tokens,
        cache_read_tokens=read,
        cache_write_tokens=written,
    )


def _notice(notice: wire.Notice, keys: Json) -> ev.Notice:
    if isinstance(mark := keys.get(NOTICE_KEY), dict):
        return ev.Notice.from_wire(mark | {"text": notice.description or notice.title})
    text = "\n".join(filter(None, (notice.title, notice.description)))
    return ev.Notice(level=notice.severity or "info", code="agent", text=text)


def _compaction(compaction: wire.Compaction) -> list[ev.Event] | None:
    match compaction.status:
        case "in_progress":
            return [ev.Notice(level="info", code="compacting", text="Compacting the conversation.")]
        case "completed":
            return [ev.Compacted(trigger="auto")]
        case "failed":
            return [ev.CompactionOutcome(outcome="failed", trigger="auto", reason=compaction.error)]
        case "cancelled":
            return [ev.CompactionOutcome(outcome="mooted", trigger="auto")]
    return None
