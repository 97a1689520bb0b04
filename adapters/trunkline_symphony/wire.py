"""The frames that `symphony stdio` prints (protocol 3), as far as they are used here.

An `event` frame's payload is the class whose name, in snake case, is its `event`.
"""

from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_snake


def text_of(content: object) -> str:
    """A message's content is text or a list of parts."""
    if isinstance(content, list):
        return "".join(text_of(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


class Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Ready(Model):
    model: str | None = None
    protocol_version: int


class Error(Model):
    message: str
    request_id: str | None = None


class Done(Model):
    status: str


class CommandOption(Model):
    value: str
    label: str | None = None
    description: str | None = None


class Command(Model):
    name: str
    description: str = ""
    hint: Annotated[str | None, Field(alias="inputHint")] = None
    options: list[CommandOption] = []


class Commands(Model):
    commands: list[Command]


class ListedModel(Model):
    id: str
    label: str | None = None
    provider: str | None = None


class Models(Model):
    models: list[ListedModel]


class TrunklineWaiting(Model):
    """Printed by our hook, once Symphony is imported. It goes on when it has been sent its settings."""


class TrunklineHook(Model):
    """Printed by our own add-on, once it has tried to reach the hub."""

    error: str | None = None
    has_instructions: bool = False


class TrunklineGate(Model):
    """Printed by our own add-on, once every tool waits for us."""


class TrunklineUsed(Model):
    """A tool is done with the copy of a buffer."""

    request_id: str
    place: str


class TrunklineFound(Model):
    """A search would show something of these files."""

    request_id: str
    paths: list[str]


class Payload(Model):
    agent_id: str | None = None
    parent_id: str | None = None
    """Set on a subagent's events."""
    parent_call_id: str | None = None


class TrunklineCall(Payload):
    """A call waits to run. The last three fields are its arguments, except that `memory` is given a path."""

    request_id: str
    tool_call_id: str
    tool_name: str
    path: str
    action: str
    command: str


HookRequest = TrunklineCall | TrunklineUsed | TrunklineFound


class RunStarted(Payload):
    model_id: str | None = None


class RunCompleted(Payload):
    output_text: str | None = None


class RunCancelled(Payload): ...


class RunFailed(Payload):
    error_type: str
    message: str


class RunLimitExceeded(Payload):
    limit: str
    message: str


RunEnding = RunCompleted | RunCancelled | RunFailed | RunLimitExceeded
RunPayload = RunStarted | RunEnding


class TextDelta(Payload):
    delta: str


class ReasoningDelta(Payload):
    delta: str


class ModelRetryScheduled(Payload):
    retry_after: Annotated[float, Field(ge=0, le=10**9)]
    attempt: int
    reason: str
    resets_stream: bool = False


class Usage(Payload):
    prompt_tokens: int
    completion_tokens: int
    estimated: bool = False


class TurnCompleted(Payload):
    had_tool_calls: bool


class Context(Payload):
    tokens_used: int
    context_limit: int | None = None


class CompactionStarted(Payload): ...


class CompactionCompleted(Payload):
    message_count_before: int
    message_count_after: int
    estimated_tokens_before: int
    estimated_tokens_after: int
    manual: bool = False


class MessageInjected(Payload):
    content: Any
    source: str | None = None


StepPayload = (
    TextDelta
    | ReasoningDelta
    | ModelRetryScheduled
    | Usage
    | TurnCompleted
    | Context
    | CompactionStarted
    | CompactionCompleted
    | MessageInjected
)


class ToolCallStarted(Payload):
    tool_call_id: str
    tool_name: str


class ToolCallDelta(Payload):
    tool_call_id: str
    delta: str


class ToolCallArguments(Payload):
    tool_call_id: str
    arguments: str


class QuestionAsked(Payload):
    request_id: str
    question: str
    kind: str
    choices: list[str] | None = None
    default: str | None = None
    tool_call_id: str | None = None
    tool_name: str | None = None


class AutoDecision(Payload):
    decision: Literal["allow", "deny"]


class ToolExecutionStarted(Payload):
    tool_call_id: str
    tool_name: str
    arguments: Any = None


class ToolExecutionOutput(Payload):
    tool_call_id: str
    delta: str
    stream: Literal["stdout", "stderr"] | None = None


class SearchHit(Model):
    path: str
    line: int | None = None
    text: str = ""


class ToolExecutionCompleted(Payload):
    tool_call_id: str
    tool_name: str
    status: str
    result: str
    truncated: bool | None = None
    original_chars: int | None = None
    exit_code: int | None = None
    summary: dict[str, int | None] | None = None
    search_results: list[SearchHit] | None = None


CallPayload = (
    ToolCallStarted
    | ToolCallDelta
    | ToolCallArguments
    | QuestionAsked
    | AutoDecision
    | ToolExecutionStarted
    | ToolExecutionOutput
    | ToolExecutionCompleted
)


class AgentSpawned(Payload):
    child_id: str
    tool_call_id: str | None = None
    label: str | None = None
    model_id: str | None = None


class AgentCompleted(Payload):
    child_id: str
    label: str | None = None
    usage: dict[str, Any] | None = None


class AgentFailed(Payload):
    child_id: str
    label: str | None = None


AgentPayload = AgentSpawned | AgentCompleted | AgentFailed
AnyPayload = RunPayload | StepPayload | CallPayload | AgentPayload
HookFrame = TrunklineWaiting | TrunklineHook | TrunklineGate | HookRequest
Frame = Ready | Error | Done | Commands | Models | HookFrame

_FRAMES = {to_snake(model.__name__): model for model in get_args(Frame)}
_PAYLOADS = {to_snake(model.__name__): model for model in get_args(AnyPayload)}


class Other(Model):
    """A frame that is unknown, malformed or of no use here."""

    name: str
    data: Any


def own_text_in(message: Any) -> str | None:
    """If it is a delta of the main agent, and not a subagent's."""
    is_delta = isinstance(message, dict) and message.get("event") == "text_delta"
    if not (is_delta and message.get("type") == "event" and isinstance(body := message.get("payload"), dict)):
        return None
    is_own = body.get("parent_id") is None and body.get("parent_call_id") is None
    return text if is_own and isinstance(text := body.get("delta"), str) else None


def read(message: object) -> Frame | AnyPayload | Other:
    match message:
        case {"type": "event", "event": str(name), "payload": body}:
            model = _PAYLOADS.get(name)
        case {"type": str(name)} as body:
            model = _FRAMES.get(name)
        case _:
            name, body, model = "unread", message, None
    try:
        return model.model_validate(body) if model else Other(name=name, data=body)
    except ValidationError:
        return Other(name=name, data=body)
