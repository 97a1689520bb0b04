"""Turns an agent's `session/update` payloads, and its answer to a prompt, into events. No I/O."""

from contextlib import suppress

from pydantic import ValidationError

from trunkline.events import union as ev
from trunkline.events.parts import UNKNOWN_USAGE, PlanEntry, RunError, RunResult, RunStats, RunStatus, Usage
from trunkline.events.record import Json
from trunkline.events.roster import ROSTER_KEY, RosterDelta
from trunkline.events.validated import describe
from trunkline.interfaces.engine import NOT_LOGGED_IN
from trunkline.text import head
from trunkline.wire import rpc
from trunkline_acp import protocol
from trunkline_acp.engine import wire
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.content import in_words, read_content
from trunkline_acp.engine.handshake import Agent
from trunkline_acp.protocol import LOGIN_NEEDED, NOTICE_KEY, STOP_REASONS, as_sent

_STATUSES = {reason: status for status, reason in STOP_REASONS.items()}
_READ_FROM_ACP = (None, "tool_start", "tool_end", "tool_roster_delta")
# If one of these gives no event, it is malformed, or belongs to a compaction that the front draws itself.
_READ_HERE = (
    *("agent_message_chunk", "agent_thought_chunk", "tool_call", "tool_call_update", "plan", "usage_update"),
    *("notice", "compaction_update", "compaction_summary_chunk"),
)


def unknown(name: object, data: object) -> ev.Event:
    return ev.EngineEvent(engine="acp", name=head(str(name), 100), data=data)


def _for_editor(update: Json) -> ev.Event:
    """What has no event of its own, and may mean something to the editor."""
    name = head(update["sessionUpdate"], 100)
    return ev.EngineEvent(engine="acp", name=name, data=update, acp=as_sent(update))


def _text_in(block: object) -> str | None:
    """None unless it is a block of text."""
    if isinstance(block, dict) and block.get("type") == "text" and isinstance(text := block.get("text"), str):
        return text
    return None


class Translator:
    def __init__(self, agent: Agent, calls: Calls) -> None:
        self.calls = calls
        self._agent = agent
        self.text_fields: Json = {}
        """What the deltas of the message that is being spoken have besides their text."""
        self._message_id: object = None
        self._meta: object = None
        self._has_spoken = False
        self._reported: Usage | None = None
        """The usage of a step that may be the run's last."""

    def translate(self, update: Json) -> list[ev.Event]:
        kind = update.get("sessionUpdate")
        if kind in ("agent_message_chunk", "agent_thought_chunk") and "content" in update:
            return self._say(update, is_thought=kind == "agent_thought_chunk")
        with suppress(ValueError):
            if (events := self._read(kind, update)) is not None:
                return events
        is_ours = self._agent.is_gateway or not isinstance(kind, str) or kind in _READ_HERE
        return [unknown(kind, update) if is_ours else _for_editor(update)]

    def more_text_in(self, update: Json) -> str | None:
        """If it goes on with the message, so that `translate` would give a delta and change nothing."""
        if update.get("sessionUpdate") != "agent_message_chunk" or "content" not in update:
            return None
        goes_on = update.get("messageId") == self._message_id and update.get("_meta") == self._meta
        return (
            _text_in(update["content"])
            if goes_on and self._has_spoken and not self.calls.undescribed
            else None
        )

    def end_step(self) -> list[ev.Event]:
        """ACP marks no steps. One has surely ended when the model has spoken and a call begins."""
        has_spoken, self._has_spoken = self._has_spoken, False
        reported, self._reported = self._reported, None
        is_unreported = has_spoken and not self.calls.habits.reports_steps
        return [_step(reported)] if reported or is_unreported else []

    def end_run(self, reply: rpc.Reply, *, is_command: bool) -> list[ev.Event]:
        self._has_spoken, self._message_id, self._meta, self.text_fields = False, None, None, {}
        reported, self._reported = self._reported, None
        is_answered = isinstance(reply, rpc.Result) and _stop_reason(reply.value) != "cancelled"
        events = [*(self.calls.leave_commands_running() if is_answered else ()), *self.calls.run_ended()]
        if not isinstance(reply, rpc.Result):
            return [*events, self._failure(reply)]
        try:
            result = wire.PromptResult.from_wire(reply.value)
        except ValidationError as error:
            text = f"The agent's answer to the prompt is malformed: {describe(error)}"
            return [*events, _failed("protocol_error", text)]
        status, usage = _STATUSES.get(result.stop_reason), _usage(result.usage)
        if status is None:
            reason = head(result.stop_reason, 100)
            text = f"The agent stopped with the unknown reason {reason!r}, so it may not have finished."
            events.append(ev.Notice(level="warning", code="unknown_stop_reason", text=text))
        answered = self._as_sent({"usage": usage and result.usage, "_meta": result.meta or None})
        if answered or reported or (status != "cancelled" and not is_command):
            events.append(step := _step(usage or reported))
            step.acp = answered or None
        done = _done(status or "completed")
        return [*events, _as_done(result.gateway_keys(self._agent.is_gateway), done)]

    def _say(self, chunk: Json, *, is_thought: bool) -> list[ev.Event]:
        block, message_id = chunk["content"], chunk.get("messageId")
        text = _text_in(block)
        if text == "":
            return [_for_editor(chunk), *self._hear_step(chunk["_meta"])] if chunk.get("_meta") else []
        events = [*(self.end_step() if self._reported else ()), *self.calls.show_undescribed()]
        # A gateway numbers the messages that have no id.
        has_id = isinstance(message_id, str) and not (self._agent.is_gateway and message_id.isdigit())
        meta = as_sent({"_meta": chunk["_meta"]}) if "_meta" in chunk else None
        fields: Json = {"message_id": message_id if has_id else None, "acp": meta or None}
        is_block = text is None and isinstance(block, dict) and block.get("type") not in (None, "text")
        whole: Json = {"acp": as_sent({"content": block, "_meta": chunk.get("_meta")})} if is_block else {}
        self._has_spoken = True
        if is_thought:
            return [*events, ev.ReasoningDelta(delta=in_words(block), **(fields | whole))]
        earlier, self._message_id, self._meta = self._message_id, message_id, chunk.get("_meta")
        self.text_fields = fields
        if earlier is not None and earlier != message_id:
            events.append(ev.TextEnd(content=""))
        return [*events, ev.TextDelta(delta=in_words(block), **(fields | whole))]

    def _hear_step(self, meta: object) -> list[ev.Event]:
        """A step without calls ends when more is said, or with the run, whose answer it then carries."""
        if not self.calls.habits.reports_steps or not isinstance(meta, dict) or "parentToolCallId" in meta:
            return []
        earlier = self.end_step()
        if usage := _usage(meta.get("usage")):  # Qwen's input includes what was cached.
            usage.total_input_tokens = usage.input_tokens
            usage.input_tokens -= usage.cache_read_tokens or 0
            self._reported = usage
        return [*earlier, *(self.end_step() if self.calls.open else ())]

    def _as_sent(self, fields: Json) -> Json | None:
        """A gateway sends the event itself, with the fields of the agent behind it."""
        kept = {key: it for key, it in fields.items() if it is not None and key != "sessionUpdate"}
        return None if self._agent.is_gateway else as_sent(kept)

    def _read(self, kind: object, update: Json) -> list[ev.Event] | None:
        keys = wire.WithMeta.from_wire(update).gateway_keys(self._agent.is_gateway)
        if protocol.variant(keys) not in _READ_FROM_ACP and (event := protocol.restored(keys)):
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
                steps = [PlanEntry(content=it.content, status=it.status) for it in entries]
                sent = [{"priority": "medium"} | it.to_wire() for it in entries]
                return [ev.Plan(entries=steps, acp=self._as_sent(update | {"entries": sent}))]
            case "usage_update":
                usage = wire.UsageUpdate.from_wire(update)
                context = ev.ContextUsage(used_tokens=usage.used, window_tokens=usage.size or None)
                context.cost = usage.cost
                context.acp = self._as_sent(usage.to_wire()) if usage.size else None
                return [context]
            case "notice":
                return [_notice(wire.Notice.from_wire(update), keys)]
            case "compaction_update":
                return _compaction(wire.Compaction.from_wire(update))
        return None

    def _failure(self, error: rpc.RpcError | rpc.Unreadable) -> ev.Done:
        if isinstance(error, rpc.Unreadable):
            return _failed("protocol_error", f"The agent's answer to the prompt cannot be read: {error}")
        code = NOT_LOGGED_IN if error.code == LOGIN_NEEDED else "agent_error"
        data = error.data if isinstance(error.data, dict) else {}
        keys = wire.WithMeta.from_wire(data).gateway_keys(self._agent.is_gateway)
        return _as_done(keys, _failed(code, self._agent.explain(error)))


def _stop_reason(answer: object) -> object:
    return answer.get("stopReason") if isinstance(answer, dict) else None


def _as_done(keys: Json, read: ev.Done) -> ev.Done:
    """A run must end, whatever the keys hold."""
    return done if isinstance(done := protocol.restored(keys, read), ev.Done) else read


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
