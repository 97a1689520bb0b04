"""The shapes of the cards that we write. They are typed dicts, since a model would slow every call."""

from typing import Any, Literal, NotRequired, TypedDict

from trunkline.events.parts import ToolKind
from trunkline.events.record import Json

Status = Literal["pending", "in_progress", "completed", "failed"]


class TextBlock(TypedDict):
    type: Literal["text"]
    text: str


class ImageBlock(TypedDict):
    type: Literal["image"]
    data: str
    mimeType: str


class BlockContent(TypedDict):
    type: Literal["content"]
    content: TextBlock | ImageBlock


class DiffContent(TypedDict):
    type: Literal["diff"]
    path: str
    oldText: str | None
    newText: str


class TerminalContent(TypedDict):
    type: Literal["terminal"]
    terminalId: str


class SessionContent(TypedDict):
    """A subagent's conversation."""

    type: Literal["session"]
    sessionId: str


Content = BlockContent | DiffContent | TerminalContent | SessionContent


class CardLocation(TypedDict):
    path: str
    line: NotRequired[int]


class TerminalInfo(TypedDict):
    terminal_id: str
    cwd: str


class TerminalOutput(TypedDict):
    terminal_id: str
    data: str


class TerminalExit(TypedDict):
    terminal_id: str
    exit_code: NotRequired[int]
    signal: NotRequired[str]


class NoticeMark(TypedDict):
    level: str
    code: str | None


Meta = TypedDict(
    "Meta",
    {
        "terminal_info": TerminalInfo,  # These three are Zed's.
        "terminal_output": TerminalOutput,
        "terminal_exit": TerminalExit,
        "trunkline/parent": str | None,
        "trunkline/notice": NoticeMark,
        "trunkline/finding": Json,
        "trunkline/failure": Json,  # These three are records, in their wire form.
        "trunkline/resent": list[Json],
        "trunkline/roster": Json,
    },
    total=False,
)


class Fields(TypedDict, total=False):
    """Each that an update gives replaces what the card had."""

    title: str
    kind: ToolKind
    status: Status
    content: list[Content]
    locations: list[CardLocation]
    rawInput: Any
    rawOutput: Json
    _meta: Meta


class Card(Fields):
    sessionUpdate: NotRequired[Literal["tool_call", "tool_call_update"]]
    """Absent in a permission request."""
    toolCallId: str
