"""The lines that `openseek serve` prints, read and written by the rules of upstream's own reader.

A class's name in snake case is its `event`. A required field that is missing or mistyped rejects the line,
a mistyped optional field reads as absent, and other keys are ignored. A field that is excluded from dumps is
written only when it has a value.
"""

import re
from functools import cache
from typing import Annotated, Any, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_snake

from trunkline.events.failure import FAILURE_KEY
from trunkline.events.record import EVENT_KEY, Json
from trunkline.events.roster import ROSTER_KEY
from trunkline_openseek.keys import CARD_KEY, ApprovalCard, Card, ResultCard

_FAILURE = re.compile(r"Failure\(\S+ FAILED: ")


def without_locations(error: str) -> str:
    """MoonBit prints a failure as `Failure(FILE:LINE@PACKAGE FAILED: TEXT)`, perhaps one inside another."""
    text, failures = _FAILURE.subn("", error)
    return text.removesuffix(")" * failures)


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def joined_parts(content: object) -> object:
    """Generation C may send a list of parts where the others send text."""
    if isinstance(content, list) and content and all(isinstance(part, dict) for part in content):
        return "".join(text for part in content if isinstance(text := part.get("text"), str))
    return content


Int = Annotated[int, Field(ge=-(2**31), lt=2**31), BeforeValidator(_whole)]
MaybeText = Annotated[str | None, BeforeValidator(lambda value: value if isinstance(value, str) else None)]
MaybeJson = Annotated[Json | None, BeforeValidator(lambda value: value if isinstance(value, dict) else None)]
Content = Annotated[str, BeforeValidator(joined_parts)]


class Line(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True, validate_by_name=True)

    relayed: Annotated[MaybeJson, Field(alias=EVENT_KEY, exclude=True)] = None


class _WithContent(Line):
    content: str


class _WithError(Line):
    error: str


class _WithReason(Line):
    reason: str


class _WithServer(Line):
    server: str


class _Span(Line):
    from_sequence: Int
    to_sequence: Int


# The endings of a turn


class AgentFinished(Line):
    answer: str


class AgentAborted(_WithReason): ...


class TurnFailed(_WithError): ...


class AgentSetupFailed(_WithError): ...


class MaxStepsExhausted(Line): ...


class ContextYield(Line):
    to_sequence: Int
    answer: str


Ending = AgentFinished | AgentAborted | TurnFailed | AgentSetupFailed | MaxStepsExhausted | ContextYield

# One model call


class AgentStep(Line):
    step: Int


class AssistantDelta(_WithContent): ...


class AssistantMessage(_WithContent): ...


class ReasoningDelta(_WithContent): ...


class ReasoningMessage(_WithContent): ...


class Counters(Line):
    prompt_tokens: Int
    completion_tokens: Int
    total_tokens: Int
    prompt_cache_hit_tokens: Int
    prompt_cache_miss_tokens: Int


class Usage(Line):
    usage: Counters


class StreamRetry(_WithReason):
    attempt: Int
    max_attempts: Int


StepLine = (
    AgentStep | AssistantDelta | AssistantMessage | ReasoningDelta | ReasoningMessage | Usage | StreamRetry
)

# Tool calls


class ToolResult(_WithContent):
    tool_call_id: str
    tool_name: str
    is_error: bool
    brief: MaybeText = None
    failure: Annotated[MaybeJson, Field(alias=FAILURE_KEY, exclude=True)] = None
    card: Annotated[
        ResultCard | None, BeforeValidator(ResultCard.read), Field(alias=CARD_KEY, exclude=True)
    ] = None


class ToolCallDecodeError(_WithError):
    tool_call_id: str
    tool_name: str


class ApprovalRequested(Line):
    id: str
    tool_name: str
    detail: str
    body: MaybeText = None
    card: Annotated[
        ApprovalCard | None, BeforeValidator(ApprovalCard.read), Field(alias=CARD_KEY, exclude=True)
    ] = None


class ApprovalResolved(Line):
    id: str
    outcome: str


class SubrunStarted(Line):
    id: str
    kind: str
    label: str


class SubrunFinished(Line):
    id: str
    status: str
    steps: Int
    prompt_tokens: Int
    completion_tokens: Int


CallLine = (
    ToolResult | ToolCallDecodeError | ApprovalRequested | ApprovalResolved | SubrunStarted | SubrunFinished
)

# Steers and commands


class _Steer(Line):
    content: Content
    submission_id: Annotated[MaybeText, Field(exclude=True)] = None


class SteerApplied(_Steer):
    kind: Annotated[str, BeforeValidator(lambda kind: kind if isinstance(kind, str) else "prompt")] = "prompt"


class SteerDropped(_Steer): ...


class CommandError(_WithError): ...


# Goals and reminders


class GoalUpdated(Line):
    goal: MaybeText = None


class GoalBlocked(_WithReason): ...


class GoalUnblocked(Line): ...


class GoalCheck(_WithContent): ...


class GoalReminder(_WithContent): ...


class PlanReminder(_WithContent): ...


class GoalContinue(Line):
    remaining: Int


class GoalBudgetExhausted(Line):
    turns: Int


GoalLine = (
    GoalUpdated | GoalBlocked | GoalUnblocked | GoalCheck | GoalReminder | PlanReminder | GoalBudgetExhausted
)

# Compaction


class CompactionStarted(_Span): ...


class AutoCompactionStarted(_Span): ...


class CompactionFinished(_Span):
    summary: str


class AutoCompactionFinished(_Span):
    summary: str


class CompactionFailed(_WithError): ...


class AutoCompactionFailed(_WithError): ...


CompactionLine = (
    CompactionStarted
    | AutoCompactionStarted
    | CompactionFinished
    | AutoCompactionFinished
    | CompactionFailed
    | AutoCompactionFailed
)

# The engine as an MCP client


class McpToolsRegistered(Line):
    servers: Int
    tools: Int
    names: list[str]
    delta: Annotated[MaybeJson, Field(alias=ROSTER_KEY, exclude=True)] = None


class McpConfigIgnored(_WithReason): ...


class McpConfigUnreadable(_WithError):
    path: str


class McpConfigInvalid(_WithError):
    path: str


class McpConnectFailed(_WithServer):
    error: MaybeText = None


class McpListToolsFailed(_WithServer, _WithError): ...


class McpListToolsTimeout(_WithServer): ...


class McpNoTools(_WithServer): ...


class McpServerSkippedOverCap(_WithServer): ...


class McpToolDuplicate(_WithServer):
    tool: str


class McpToolRenamed(Line):
    original: Annotated[str, Field(alias="from")]
    to: str


class McpToolsCapped(_WithServer):
    kept: Int


class McpStatus(Line):
    status: Any = None  # Its shape has changed between builds.


McpLine = (
    McpToolsRegistered
    | McpConfigIgnored
    | McpConfigUnreadable
    | McpConfigInvalid
    | McpConnectFailed
    | McpListToolsFailed
    | McpListToolsTimeout
    | McpNoTools
    | McpServerSkippedOverCap
    | McpToolDuplicate
    | McpToolRenamed
    | McpToolsCapped
    | McpStatus
)

# The process and its background work


class SessionStarted(Line):
    session: str
    session_root: str
    workspace_root: MaybeText = None


class SessionError(_WithError): ...


class WorkspaceCreated(Line):
    dir: str


class FleetStarted(Line):
    runs: Int
    task: str


class BackgroundNotice(_WithContent): ...


class WorkflowStarted(Line):
    id: str
    journal: str
    events: str
    first_child: Int
    child_count: Int


class WorkflowFinished(Line):
    id: str


class JobChanged(Line):
    kind: str
    job: dict[str, Any]


class JobsSnapshot(Line):
    request_id: str
    jobs: list[dict[str, Any]]


class JobStopResult(Line):
    request_id: str
    generation: str
    job_id: str
    outcome: str


class PredictionResult(Line):
    source_sequence: Int
    outcome: dict[str, Any]


ProcessLine = (
    SessionStarted
    | SessionError
    | WorkspaceCreated
    | FleetStarted
    | BackgroundNotice
    | WorkflowStarted
    | WorkflowFinished
    | JobChanged
    | JobsSnapshot
    | JobStopResult
    | PredictionResult
)

AnyLine = (
    Ending
    | StepLine
    | CallLine
    | SteerApplied
    | SteerDropped
    | CommandError
    | GoalContinue
    | GoalLine
    | CompactionLine
    | McpLine
    | ProcessLine
)

MODELS: dict[str, type[AnyLine]] = {to_snake(model.__name__): model for model in get_args(AnyLine)}


def name_of(line: Line) -> str:
    return to_snake(type(line).__name__)


def write(line: Line) -> Json:
    name, optional_keys = _outline(type(line))
    given = {
        key: value.to_wire() if isinstance(value, Card) else value
        for field, key in optional_keys
        if (value := getattr(line, field)) is not None
    }
    return {"event": name, **line.model_dump(by_alias=True), **given}


@cache
def _outline(model: type[Line]) -> tuple[str, list[tuple[str, str]]]:
    fields = model.model_fields.items()
    return to_snake(model.__name__), [(name, it.alias or name) for name, it in fields if it.exclude]


def read(message: object) -> AnyLine | None:
    """None for a line that upstream's reader would skip."""
    name = message.get("event") if isinstance(message, dict) else None
    if not isinstance(name, str) or name not in MODELS:
        return None
    try:
        return MODELS[name].model_validate(message, by_name=False)
    except ValidationError:
        return None
