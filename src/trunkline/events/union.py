"""Every event that passes through the gateway, keyed by `type`. docs/events.md has the rules."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from trunkline.events import parts
from trunkline.events.commands import Prompt
from trunkline.events.failure import Delivered, Failure, FailureKind, GateOutcome
from trunkline.events.hub_parts import ServerState
from trunkline.events.record import Json
from trunkline.events.roster import RosterDelta
from trunkline.events.validated import Record

Trigger = Literal["auto", "manual", "forced"]


class Stamped(Record):
    """The keys that any event but `done` may carry."""

    run_id: str | None = None
    event_id: str | None = None
    parent_tool_call_id: str | None = None
    source_task_id: str | None = None
    bg_agent_id: str | None = None


class Relayed(Stamped):
    """An event that an ACP agent's message may have given rise to."""

    acp: Json | None = None
    """The fields of that message as they were sent. The ACP front shows these in place of its own."""


# The session and its runs


class WiringManifest(Stamped):
    type: Literal["wiring_manifest"] = "wiring_manifest"
    manifest: parts.Manifest


class SessionInfo(Relayed):
    type: Literal["session_info"] = "session_info"
    session_id: str
    title: str | None = None
    options: list[parts.Option] | None = None
    commands: list[parts.SlashCommand] | None = None


class RunStart(Stamped):
    type: Literal["run_start"] = "run_start"
    cause: Literal["prompt", "goal", "engine"]
    prompt: Prompt | None = None


class Done(Record):
    type: Literal["done"] = "done"
    run_id: str | None = None
    result: parts.RunResult
    continues: Literal[True] | None = None
    """The engine's goal starts the next run at once."""


class Goal(Stamped):
    type: Literal["goal"] = "goal"
    state: Literal["active", "paused", "blocked", "cleared", "exhausted"]
    text: str | None = None
    reason: str | None = None
    remaining: int | None = None

    def after(self, earlier: "Goal | None") -> "Goal | None":
        """The goal that stands now. An event gives the text only when it changes."""
        if self.state == "cleared":
            return None
        return self.model_copy(update={"text": self.text or (earlier and earlier.text)})

    def paused(self) -> "Goal":
        """The same goal, once it starts no more runs."""
        return Goal(state="paused", text=self.text) if self.state == "active" else self


class WorkspaceChanged(Stamped):
    type: Literal["workspace_changed"] = "workspace_changed"
    cwd: str


class Notice(Stamped):
    type: Literal["notice"] = "notice"
    level: Literal["info", "warning", "error"]
    code: str
    text: str


class EngineEvent(Relayed):
    """Whatever has no variant, so that nothing is dropped unseen."""

    type: Literal["engine_event"] = "engine_event"
    engine: str
    name: str
    data: Any = None


# What the model says


class TextDelta(Relayed):
    type: Literal["text_delta"] = "text_delta"
    delta: str
    message_id: str | None = None


class ReasoningDelta(Relayed):
    type: Literal["reasoning_delta"] = "reasoning_delta"
    delta: str
    message_id: str | None = None


class TextEnd(Stamped):
    type: Literal["text_end"] = "text_end"
    content: str


class TextRetracted(Stamped):
    type: Literal["text_retracted"] = "text_retracted"
    reason: str | None = None


class Plan(Relayed):
    type: Literal["plan"] = "plan"
    entries: list[parts.PlanEntry]


class TurnEnd(Relayed):
    type: Literal["turn_end"] = "turn_end"
    usage: parts.Usage
    usage_missing: Literal[True] | None = None
    stop_reason: Literal["stop", "length", "toolUse", "error", "aborted"] | None = None
    response_model: str | None = None


class Status(Stamped):
    type: Literal["status"] = "status"
    phase: Literal[
        "rate_limited",
        "retrying",
        "reconnecting",
        "circuit_open",
        "waiting_first_token",
        "recovered",
        "gave_up",
    ]
    detail: str | None = None
    retry_in_sec: int | None = None
    retry_in_ms: int | None = None
    retry_at_ms: int | None = None
    elapsed_ms: int | None = None
    timeout_ms: int | None = None
    attempt: int | None = None
    max_retries: int | None = None
    err_class: (
        Literal["connect_refused", "transport", "stall", "rate_limit", "server", "http", "output_cap"] | None
    ) = None
    error_status: int | None = None


# What the model is told


class HumanInput(Stamped):
    type: Literal["human_input"] = "human_input"
    input_id: str
    session_seq: int
    carrier: str
    source: Literal["objective", "steer", "next_turn", "wake", "external", "system"]
    delivery: Literal["applied", "queued", "parked_for_wake", "blocked"]
    text: str | None = None
    issuer: str | None = None
    actor: Json | None = None
    principal: str | None = None
    entry_id: str | None = None


class SteeringInjected(Stamped):
    type: Literal["steering_injected"] = "steering_injected"
    source: str
    preview: str


class MessageCommitted(Stamped):
    type: Literal["message_committed"] = "message_committed"
    entry_id: str
    role: Literal["user", "assistant", "toolResult"]
    tool_call_id: str | None = None


class Diagnostics(Stamped):
    type: Literal["diagnostics"] = "diagnostics"
    files: list[parts.FileDiagnostics]
    is_new: Literal[True] = True


# The model's context


class ContextUsage(Relayed):
    type: Literal["context_usage"] = "context_usage"
    used_tokens: int
    window_tokens: int | None = None
    compact_at_tokens: int | None = None
    sections: list[Json] | None = None
    cost: parts.Cost | None = None
    """Of the whole conversation so far."""


class Compacted(Stamped):
    type: Literal["compacted"] = "compacted"
    trigger: Trigger
    tokens_before: int | None = None
    freed_tokens: int | None = None
    tokens_after: int | None = None
    trigger_tokens_before: int | None = None
    duration_ms: int | None = None
    preserved_segment: Annotated[parts.PreservedSegment | None, Field(alias="preserved_segment")] = None
    summarized_cross_session_messages: int | None = None
    attached_files: list[parts.AttachedFile] | None = None
    model_fallback: Literal[True] | None = None
    fallback_reason: Literal["window"] | None = None
    clamped_ratio: float | None = None
    clamp_reason: Literal["budget", "tolerance"] | None = None
    phase_durations: parts.PhaseDurations | None = None


class CompactionOutcome(Stamped):
    type: Literal["compaction_outcome"] = "compaction_outcome"
    outcome: Literal["failed", "mooted", "noop", "blocked", "disabled", "suppressed"]
    trigger: Trigger
    reason: str | None = None


# Tool calls


class ToolStart(Relayed):
    type: Literal["tool_start"] = "tool_start"
    tool_call_id: str
    tool_name: str
    label: str | None = None
    args: Any = Field(default_factory=dict)
    kind: parts.ToolKind | None = None
    locations: list[parts.Location] | None = None
    diffs: list[parts.Diff] | None = None
    server: str | None = None
    terminal_id: str | None = None
    """The editor's own terminal, in which the call runs."""

    def after(self, update: "ToolUpdate") -> "ToolStart":
        """The call as it is described now."""
        given = {key: getattr(update, key) for key in ("label", "args", "kind", "locations", "diffs")}
        return self.model_copy(update={key: it for key, it in given.items() if it is not None})


class ToolUpdate(Relayed):
    """More about a call that has started, and may have ended. Each field replaces what the call had."""

    type: Literal["tool_update"] = "tool_update"
    tool_call_id: str
    label: str | None = None
    args: Any = None
    kind: parts.ToolKind | None = None
    locations: list[parts.Location] | None = None
    diffs: list[parts.Diff] | None = None


class ToolProgress(Stamped):
    type: Literal["tool_progress"] = "tool_progress"
    tool_call_id: str
    tool_name: str
    elapsed_time_seconds: int
    output: str | None = None
    total_lines: int | None = None
    total_bytes: int | None = None


class ToolOutput(Relayed):
    type: Literal["tool_output"] = "tool_output"
    tool_call_id: str
    delta: str
    stream: Literal["stdout", "stderr"] | None = None
    terminal_id: str | None = None
    """From now on the output is in this terminal of the editor's."""


class ToolEnd(Relayed):
    type: Literal["tool_end"] = "tool_end"
    tool_call_id: str
    tool_name: str
    label: str | None = None
    is_error: bool
    output: str | list[Json] | None = None
    structured: Json | None = None
    locations: list[parts.Location] | None = None
    diffs: list[parts.Diff] | None = None
    """They replace those of its `tool_start`."""
    error_code: str | None = None
    delivered: Delivered | None = None
    failure: Failure | None = None
    resent: list[Failure] | None = None
    """The earlier attempts, which failed in a way that was safe to retry."""
    gated_call_id: str | None = None
    gate: GateOutcome | None = None
    truncated: bool | None = None
    total_chars: int | None = None

    @property
    def exit_code(self) -> int | None:
        code = (self.structured or {}).get("exitCode")
        return code if type(code) is int else None

    def changed_paths(self, start: ToolStart) -> list[str]:
        """The files that the call says it has changed."""
        if self.is_error:
            return []
        places = (self.locations or start.locations) if start.kind in ("edit", "delete", "move") else None
        return [it.path for it in self.diffs or start.diffs or places or ()]

    def output_text(self) -> str:
        return _text_of(self.output)


class ToolFinding(Stamped):
    """Whether an earlier call that ended in doubt ran. The last one about a call stands."""

    type: Literal["tool_finding"] = "tool_finding"
    tool_call_id: str
    tool_name: str
    failure: Failure
    """The verdict as it was told, which no finding changes."""
    ran: bool | None = None
    """Absent if the finding was taken back, so that the call is in doubt again."""
    by: Literal["user", "server"] | None = None
    note: str | None = None
    is_error: bool | None = None
    output: list[Json] | None = None
    """The tool's late result, which `is_error` describes."""

    def headline(self) -> str:
        if self.ran is None:
            return self.failure.headline()
        if self.by == "server":
            return "ran, and reported an error late" if self.is_error else "ran, and answered late"
        return "ran, as the user found" if self.ran else "did not run, as the user found"

    def explain(self) -> str:
        call = f"The call to {self.failure.tool} on server {self.failure.server}"
        if self.ran is None:
            return f"{call} is in doubt again, since its finding was taken back. It may have run."
        return f"{call}, which was in doubt, {self.headline()}."

    def output_text(self) -> str:
        return _text_of(self.output)


def _text_of(output: str | list[Json] | None) -> str:
    if isinstance(output, list):
        return "\n".join(text for block in output if isinstance(text := block.get("text"), str))
    return output or ""


# Requests to the user


class PermissionRequest(Relayed):
    type: Literal["permission_request"] = "permission_request"
    request_id: str
    tool_call_id: str | None = None
    title: str
    detail: str | None = None
    options: list[parts.PermissionOption]
    repeats: Failure | None = None
    """The same call ended like this before, and so may have run."""


class PermissionResolved(Stamped):
    type: Literal["permission_resolved"] = "permission_resolved"
    request_id: str
    outcome: Literal["allowed", "rejected", "cancelled"]


class Question(Stamped):
    type: Literal["question"] = "question"
    request_id: str
    tool_call_id: str | None = None
    text: str
    choices: list[str] | None = None
    default: str | None = None
    url: str | None = None
    """The user is asked to visit it. Any answer means that they agreed."""
    # Pydantic's own models have a method called `schema`.
    answer_schema: Annotated[Json | None, Field(alias="schema")] = None


class QuestionResolved(Stamped):
    type: Literal["question_resolved"] = "question_resolved"
    request_id: str
    outcome: Literal["answered", "declined", "cancelled"]


# Subagents and background work


class TaskProgress(Stamped):
    type: Literal["task_progress"] = "task_progress"
    task_id: str
    status: Literal["running", "completed", "failed"]
    usage: parts.TaskUsage
    task_type: Literal["background_agent", "workflow"] | None = None
    seq: int | None = None
    workflow_run_id: str | None = None
    workflow_agent_label: str | None = None
    parent_task_id: str | None = None
    name: str | None = None
    spawn_name: Annotated[str | None, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$")] = None
    model: str | None = None
    current_action: str | None = None


class TaskNotification(Stamped):
    type: Literal["task_notification"] = "task_notification"
    notification: Json
    priority: Literal["now", "next", "later"] | None = None


# The hub


class ServerStatus(Stamped):
    type: Literal["server_status"] = "server_status"
    server: str
    state: ServerState
    kind: FailureKind | None = None
    detail: str | None = None

    def explain(self) -> str:
        return parts.ServerReport(self.server, self.state, self.kind, self.detail).explain()


class ToolRosterDelta(Stamped):
    type: Literal["tool_roster_delta"] = "tool_roster_delta"
    delta: RosterDelta


class ToolDisclosure(Stamped):
    type: Literal["tool_disclosure"] = "tool_disclosure"
    policy: Literal["always", "never", "auto"]
    threshold_percent: float | None = None
    deferred: list[str]
    activated: list[str]


Event = (
    WiringManifest
    | SessionInfo
    | RunStart
    | Done
    | Goal
    | WorkspaceChanged
    | Notice
    | EngineEvent
    | TextDelta
    | ReasoningDelta
    | TextEnd
    | TextRetracted
    | Plan
    | TurnEnd
    | Status
    | HumanInput
    | SteeringInjected
    | MessageCommitted
    | Diagnostics
    | ContextUsage
    | Compacted
    | CompactionOutcome
    | ToolStart
    | ToolUpdate
    | ToolProgress
    | ToolOutput
    | ToolEnd
    | ToolFinding
    | PermissionRequest
    | PermissionResolved
    | Question
    | QuestionResolved
    | TaskProgress
    | TaskNotification
    | ServerStatus
    | ToolRosterDelta
    | ToolDisclosure
)

Request = PermissionRequest | Question
"""What waits for the user's answer."""

VARIANTS: dict[str, type[Event]] = {model.model_fields["type"].default: model for model in get_args(Event)}

# Model and tool activity, which can happen only inside a run.
RUN_EVENT_TYPES = frozenset(
    {
        "text_delta",
        "reasoning_delta",
        "text_end",
        "text_retracted",
        "turn_end",
        "tool_start",
        "tool_progress",
        "tool_output",
        "tool_end",
        "permission_request",
        "permission_resolved",
        "question",
        "question_resolved",
    }
)


def parse_event(wire: Json, *, strict: bool = False) -> Event | None:
    """Read one event. An unknown variant gives None; a malformed known one raises ValidationError."""
    variant = wire.get("type")
    model = VARIANTS.get(variant) if isinstance(variant, str) else None
    return model.from_wire(wire, strict=strict) if model else None


def with_updates(history: Iterable[Event]) -> list[Event]:
    """A history in which each `tool_start` has taken in the updates to its call."""
    events: list[Event] = []
    starts: dict[str, tuple[int, ToolStart]] = {}
    for event in history:
        if isinstance(event, ToolUpdate) and event.tool_call_id in starts:
            place, start = starts[event.tool_call_id]
            events[place] = start = start.after(event)
            starts[event.tool_call_id] = place, start
            continue
        if isinstance(event, ToolStart):
            starts[event.tool_call_id] = len(events), event
        events.append(event)
    return events


def failed(code: str, message: str) -> Done:
    return Done(result=parts.RunResult(status="failed", error=parts.RunError(code=code, message=message)))
