"""Maps the openseek lines whose meaning does not depend on what came before."""

import re
from contextlib import suppress
from typing import assert_never

from trunkline.events import union as ev
from trunkline.events.failure import FailureKind
from trunkline.events.parts import UNKNOWN_USAGE, RunResult, TaskUsage, Usage
from trunkline.events.roster import RosterDelta
from trunkline.interfaces.engine import KEY_REFUSED
from trunkline.wire import codec
from trunkline_openseek import keys, wire
from trunkline_openseek.engine.tool_calls import HUB_SERVER

_REFUSED_KEY = re.compile(r"(?:\w+ ){0,3}API error 401\b:?(.*)", re.DOTALL)


def ending(line: wire.Ending) -> ev.Done:
    if isinstance(relayed := keys.unpack_event(line.relayed), ev.Done):
        return ev.Done(result=relayed.result)
    match line:
        case wire.AgentFinished():
            return ev.Done(result=RunResult(status="completed", answer=line.answer))
        case wire.AgentAborted():
            if line.reason == "interrupted":
                return ev.Done(result=RunResult(status="cancelled"))
            return ev.failed("aborted", f"openseek aborted the turn: {line.reason}")
        case wire.TurnFailed():
            return _failed("turn_failed", "openseek failed", line.error)
        case wire.AgentSetupFailed():
            return _failed("setup_failed", "openseek could not set up its tools", line.error)
        case wire.MaxStepsExhausted():
            return ev.Done(result=RunResult(status="max_steps"))
        case wire.ContextYield():
            return ev.Done(result=RunResult(status="max_tokens", answer=line.answer))
        case _:
            assert_never(line)


def usage(counters: wire.Counters) -> ev.TurnEnd:
    prompt, hits = counters.prompt_tokens, counters.prompt_cache_hit_tokens
    if prompt <= 0 or counters.completion_tokens < 0:
        return ev.TurnEnd(usage=UNKNOWN_USAGE, usage_missing=True)
    counted = Usage(input_tokens=prompt, total_input_tokens=prompt, output_tokens=counters.completion_tokens)
    # Both cache counters are 0 when the provider gave none.
    if 0 <= hits <= prompt and (hits or counters.prompt_cache_miss_tokens):
        counted.input_tokens, counted.cache_read_tokens = prompt - hits, hits
    return ev.TurnEnd(usage=counted)


def goal(line: wire.GoalLine) -> ev.Event:
    match line:
        case wire.GoalUpdated():
            return ev.Goal(state="cleared" if line.goal is None else "active", text=line.goal)
        case wire.GoalBlocked():
            return ev.Goal(state="blocked", reason=line.reason)
        case wire.GoalUnblocked():
            return ev.Goal(state="active")
        case wire.GoalBudgetExhausted():
            return ev.Goal(state="exhausted", reason=f"it used all {line.turns} turns", remaining=0)
        case wire.GoalCheck():
            return ev.SteeringInjected(source="final_verification", preview=line.content)
        case wire.GoalReminder():
            return ev.SteeringInjected(source="task_reminder", preview=line.content)
        case wire.PlanReminder():
            return ev.SteeringInjected(source="todo_reminder", preview=line.content)
        case _:
            assert_never(line)


def compaction(line: wire.CompactionLine) -> ev.Event:
    match line:
        case wire.CompactionStarted() | wire.AutoCompactionStarted():
            return ev.Notice(level="info", code="compacting", text="openseek is compacting its context.")
        case wire.CompactionFinished():
            return ev.Compacted(trigger="manual")
        case wire.AutoCompactionFinished():
            return ev.Compacted(trigger="auto")
        case wire.CompactionFailed():
            return ev.CompactionOutcome(outcome="failed", trigger="manual", reason=_plain(line.error))
        case wire.AutoCompactionFailed():
            return ev.CompactionOutcome(outcome="failed", trigger="auto", reason=_plain(line.error))
        case _:
            assert_never(line)


def compaction_ending(line: wire.CompactionFinished | wire.CompactionFailed) -> ev.Done:
    if isinstance(line, wire.CompactionFinished):
        return ev.Done(result=RunResult(status="completed"))
    if line.error == "cancelled":
        return ev.Done(result=RunResult(status="cancelled"))
    return _failed("compaction_failed", "openseek could not compact its context", line.error)


def mcp(line: wire.McpLine) -> ev.Event:
    """The engine's one server is the session's hub, so these are about its way to all the tools."""
    match line:
        case wire.McpToolsRegistered():
            delta = keys.unpack(RosterDelta, line.delta)
            return ev.ToolRosterDelta(delta=delta) if delta else _as_is(line)
        case wire.McpStatus():
            return _as_is(line)
        case wire.McpConfigIgnored():
            return _warning(line, f"openseek ignored its MCP settings, so it has no MCP tools: {line.reason}")
        case wire.McpConfigUnreadable() | wire.McpConfigInvalid():
            return _warning(line, f"openseek could not use {line.path}, so it has no MCP tools: {line.error}")
        case wire.McpConnectFailed():
            return _server_failed(line.server, "connect_failed", line.error or "openseek gave no cause")
        case wire.McpListToolsFailed():
            return _server_failed(line.server, "list_failed", line.error)
        case wire.McpListToolsTimeout():
            return _server_failed(line.server, "timeout", "openseek gave up waiting for the tool list")
        case wire.McpNoTools():
            return ev.ServerStatus(server=line.server, state="stopped", detail="it offers no tools")
        case wire.McpServerSkippedOverCap():
            return _warning(
                line, f"openseek skipped the server {line.server}: it has all the tools it takes."
            )
        case wire.McpToolDuplicate():
            return _warning(line, f"openseek found the tool {line.tool} of {line.server} listed twice.")
        case wire.McpToolRenamed():
            return _warning(line, f"openseek renamed the tool {line.original} to {line.to}.")
        case wire.McpToolsCapped():
            advice = "Use enabled_tools to choose which."
            return _warning(
                line, f"openseek takes only {line.kept} MCP tools, and dropped the rest. {advice}"
            )
        case _:
            assert_never(line)


def calls_from_scripts(line: wire.McpLine) -> bool:
    """Whether it shows a build that does not give MCP tools to its model. Others send both lines too."""
    match line:
        case wire.McpToolsRegistered():
            return any(name.startswith(f"{HUB_SERVER}/") for name in line.names)
        case wire.McpStatus(status={"servers": list(servers)}):  # It connects when a script first needs it.
            hubs = (it for it in servers if isinstance(it, dict) and it.get("name") == HUB_SERVER)
            return any(it.get("state") == "idle" for it in hubs)
    return False


def process(line: wire.ProcessLine) -> ev.Event:
    match line:
        case wire.SessionStarted():
            return ev.SessionInfo(session_id=line.session)
        case wire.SessionError():
            return ev.Notice(level="error", code="session_error", text=f"openseek: {line.error}")
        case wire.WorkspaceCreated():
            return ev.Notice(level="info", code="workspace_created", text=f"openseek created {line.dir}.")
        case wire.BackgroundNotice():
            return ev.TaskNotification(notification={"task_type": "background_job", "text": line.content})
        case wire.WorkflowStarted():
            return ev.TaskProgress(task_id=line.id, status="running", usage=TaskUsage(), task_type="workflow")
        case wire.WorkflowFinished():
            return ev.TaskProgress(
                task_id=line.id, status="completed", usage=TaskUsage(), task_type="workflow"
            )
        case (
            wire.FleetStarted()
            | wire.JobChanged()
            | wire.JobsSnapshot()
            | wire.JobStopResult()
            | wire.PredictionResult()
        ):
            return _as_is(line)
        case _:
            assert_never(line)


def _plain(error: str) -> str:
    return wire.without_locations(error.removeprefix("agent failed: "))  # As its log has it.


def _failed(code: str, what: str, error: str) -> ev.Done:
    if refusal := _REFUSED_KEY.match(text := _plain(error)):
        words = _providers_words(refusal[1].strip()) or "HTTP 401"
        return ev.failed(KEY_REFUSED, f"The model's provider refused the API key: {words}")
    return ev.failed(code, f"{what}: {text}")


def _providers_words(body: str) -> str:
    with suppress(codec.Malformed):
        match codec.decode(body.encode(errors="replace"), 16):
            case {"error": {"message": str(words)}} | {"error": str(words)} | {"message": str(words)}:
                return words
    return body


def _as_is(line: wire.Line) -> ev.EngineEvent:
    return ev.EngineEvent(engine="openseek", name=wire.name_of(line), data=line.model_dump())


def _warning(line: wire.Line, text: str) -> ev.Notice:
    return ev.Notice(level="warning", code=wire.name_of(line), text=text)


def _server_failed(server: str, kind: FailureKind, detail: str) -> ev.ServerStatus:
    return ev.ServerStatus(server=server, state="failed", kind=kind, detail=detail)
