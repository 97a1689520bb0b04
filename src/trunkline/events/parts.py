"""The records nested inside events."""

from typing import Literal

from trunkline.events.hub_parts import Budget as Budget
from trunkline.events.hub_parts import PermissionOption as PermissionOption
from trunkline.events.hub_parts import ServerReport as ServerReport
from trunkline.events.record import Json
from trunkline.events.roster import RosterTool
from trunkline.events.validated import Record

ToolKind = Literal[
    "read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"
]
RunStatus = Literal["completed", "cancelled", "failed", "max_steps", "max_tokens", "refused"]


class Location(Record):
    path: str
    line: int | None = None


class Diff(Record):
    """A whole file or a fragment of one. Without `old_text`, the file is new, unless `old_text_unknown`."""

    path: str
    old_text: str | None = None
    new_text: str
    old_text_unknown: bool | None = None
    """The whole file was written, and what it held before is not known."""
    overwrites: bool | None = None
    """The whole file was written, and `old_text` is all that it held."""
    line: int | None = None
    """For an edit, the line of the file on which both texts begin, if that is known."""


class Usage(Record):
    input_tokens: int
    """Input tokens that are not known to come from a cache."""
    total_input_tokens: int
    output_tokens: int
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cost_micro_usd: int | None = None


UNKNOWN_USAGE = Usage.model_construct(input_tokens=0, total_input_tokens=0, output_tokens=0)


class Cost(Record):
    amount: float
    currency: str
    """An ISO 4217 code, such as USD."""


class TaskUsage(Record):
    total_tokens: int | None = None
    tool_uses: int | None = None
    duration_ms: int | None = None


class PreservedSegment(Record):
    first_kept_entry_id: str


class AttachedFile(Record):
    path: str
    chars: int
    truncated: bool


class PhaseDurations(Record):
    prepare_ms: int
    summary_ms: int | None = None
    persist_ms: int


class Position(Record):
    line: int
    character: int


class Range(Record):
    start: Position
    end: Position | None = None


class Diagnostic(Record):
    message: str
    severity: Literal[1, 2, 3, 4] | None = None
    range: Range | None = None
    code: str | int | None = None
    source: str | None = None


class FileDiagnostics(Record):
    uri: str
    diagnostics: list[Diagnostic]


class PlanEntry(Record):
    content: str
    status: Literal["pending", "in_progress", "completed"]


class Choice(Record):
    value: str
    name: str
    description: str | None = None


MODE = "mode"
"""The id of the option that holds a session's permission mode."""
ENGINE = "engine"
"""The id of the option that holds its engine, and the name of the slash command that sets it."""


class Option(Record):
    """A setting of a session: one of `choices`, or without them a switch."""

    id: str
    name: str
    description: str | None = None
    category: str | None = None
    """`mode`, `model` or `thought_level`, where one of them fits."""
    value: str | bool
    choices: list[Choice] | None = None
    acp: Json | None = None
    """What else an ACP agent said of it, such as the groups of its choices."""

    def takes(self, value: str | bool) -> bool:
        if self.choices is None:
            return isinstance(value, bool)
        return any(choice.value == value for choice in self.choices)


class SlashCommand(Record):
    name: str
    description: str
    hint: str | None = None
    """What may follow the name."""
    acp: Json | None = None
    """What else an ACP agent said of it."""


class RunError(Record):
    code: str
    message: str


class RunStats(Record):
    steps: int | None = None
    prompt_tokens: int | None = None
    output_tokens: int | None = None


class RunResult(Record):
    status: RunStatus
    answer: str | None = None
    error: RunError | None = None
    model: str | None = None
    stats: RunStats | None = None


class Leg(Record):
    kind: Literal["root", "child", "resume"]


class EngineInfo(Record):
    kind: str
    capabilities: list[str]


InstructionDelivery = Literal["system_prompt", "prompt"]


class InstructionReport(Record):
    source: Literal["client", "project", "server"]
    name: str | None = None
    chars: int
    digest: str
    sent_chars: int
    cut: bool
    delivery: InstructionDelivery | None = None
    """`prompt` means that the engine cannot take it as a system prompt."""


class Manifest(Record):
    schema_version: int = 1
    leg: Leg
    engine: EngineInfo
    source: str
    digest: str
    tools: list[RosterTool]
    mcp: list[ServerReport]
    budget: Budget | None = None
    instructions: list[InstructionReport] | None = None
