"""The front's lines and log items, and the events that map to them whatever came before."""

from typing import assert_never

from msgspec import Struct

from trunkline.events import union as ev
from trunkline.events.notices import as_notice
from trunkline.events.parts import RunResult, Usage
from trunkline.events.record import Json
from trunkline_openseek import keys, wire
from trunkline_openseek.engine.archive import CONTEXT_CEILING, OUT_OF_STEPS

_OUT_OF_TOKENS = f"{CONTEXT_CEILING} The model ran out of tokens before it finished."
_REFUSED = "the model refused to go on"
_REMINDERS = {
    "final_verification": wire.GoalCheck,
    "task_reminder": wire.GoalReminder,
    "todo_reminder": wire.PlanReminder,
}


class Item(Struct, frozen=True):
    kind: str
    payload: Json


Output = list[wire.Line | Item]
"""In order: a UI may look for an item as soon as it has read the line after it."""


def runtime_notice(text: str) -> Item:
    return Item("runtime_notice", {"content": text})


def count(number: int | None) -> int:
    """The dialect's counts have 32 bits, and 0 stands for unknown."""
    return min(max(number or 0, 0), 2**31 - 1)


def ending(result: RunResult, last_text: str, last_sequence: int) -> Output:
    """The log gets only the kinds of ending that every generation can load."""
    relayed = keys.pack(ev.Done(result=result))
    line: wire.Ending
    match result.status:
        case "completed":
            kind, message = "finished", result.answer or last_text
            line = wire.AgentFinished(answer=message)
        case "cancelled":
            kind, message = "interrupted", "cancelled"
            line = wire.AgentAborted(reason="interrupted")
        case "failed":
            kind, message = "failed", cause_of(result)
            line = wire.TurnFailed(error=message, relayed=relayed)
        case "max_steps":
            kind, message = "failed", OUT_OF_STEPS
            line = wire.MaxStepsExhausted()
        case "max_tokens":
            is_openseeks = result.answer and result.answer.startswith(CONTEXT_CEILING)
            kind, message = "finished", str(result.answer) if is_openseeks else _OUT_OF_TOKENS
            line = wire.ContextYield(to_sequence=last_sequence, answer=message)
        case "refused":
            kind, message = "aborted", _REFUSED
            line = wire.AgentAborted(reason=message, relayed=relayed)
        case _:
            assert_never(result.status)
    return [Item("terminal", {"kind": kind, "message": message}), line]


def cause_of(result: RunResult) -> str:
    return result.error.message if result.error else result.status


def usage(used: Usage) -> wire.Usage:
    prompt, hits = used.total_input_tokens, used.cache_read_tokens
    counters = wire.Counters(
        prompt_tokens=count(prompt),
        completion_tokens=count(used.output_tokens),
        total_tokens=count(prompt + used.output_tokens),
        prompt_cache_hit_tokens=count(hits),
        prompt_cache_miss_tokens=0 if hits is None else count(prompt - hits),
    )
    return wire.Usage(usage=counters)


def approval(request: ev.PermissionRequest, call: ev.ToolStart | None) -> wire.ApprovalRequested:
    return wire.ApprovalRequested(
        id=request.request_id,
        tool_name=call.tool_name if call else "engine",
        detail=request.title,
        body=request.detail,
        card=keys.ApprovalCard.of(request),
    )


def resolution(event: ev.PermissionResolved) -> wire.ApprovalResolved:
    outcome = "allowed_once" if event.outcome == "allowed" else event.outcome
    return wire.ApprovalResolved(id=event.request_id, outcome=outcome)


def goal(event: ev.Goal, turns: int) -> Output:
    """`turns` is how many the goal has started."""
    match event.state:
        case "active" if event.text:
            return [runtime_notice(f"[goal]\n{event.text}"), wire.GoalUpdated(goal=event.text)]
        case "active":
            return [runtime_notice("[goal unblocked]"), wire.GoalUnblocked()]
        case "blocked":
            reason = event.reason or ""
            return [runtime_notice(f"[goal blocked]\n{reason}"), wire.GoalBlocked(reason=reason)]
        case "cleared":
            return [runtime_notice("[goal cleared]"), wire.GoalUpdated()]
        case "paused":
            return []
        case "exhausted":
            return [wire.GoalBudgetExhausted(turns=turns)]
        case _:
            assert_never(event.state)


def told_to_model(event: ev.SteeringInjected) -> wire.Line:
    if reminder := _REMINDERS.get(event.source):
        return reminder(content=event.preview)
    return wire.SteerApplied(kind="notice", content=event.preview, relayed=keys.pack(event))


def server_trouble(status: ev.ServerStatus) -> Output:
    if status.kind is None and status.state != "failed":
        return []
    model = wire.McpListToolsFailed if status.kind == "list_failed" else wire.McpConnectFailed
    return [model(server=status.server, error=status.explain(), relayed=keys.pack(status))]


def subrun(task: ev.TaskProgress) -> wire.Line:
    if task.status == "running":
        kind, label = task.task_type or "subagent", task.name or task.task_id
        return wire.SubrunStarted(id=task.task_id, kind=kind, label=label, relayed=keys.pack(task))
    return wire.SubrunFinished(
        id=task.task_id,
        status="captured" if task.status == "completed" else "failed",
        steps=0,
        prompt_tokens=0,
        completion_tokens=0,
        relayed=keys.pack(task),
    )


def notice(event: ev.Event) -> Output:
    """For an event that has no line of its own, and that a person should hear of."""
    words = as_notice(event)
    return [wire.BackgroundNotice(content=words.text, relayed=keys.pack(event))] if words else []
