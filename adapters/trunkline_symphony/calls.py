"""Symphony's tool calls and questions, as events. No I/O."""

from collections.abc import Callable
from typing import Any, assert_never

from msgspec import Struct, field

from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.failure import GateOutcome
from trunkline.events.hub_parts import ALLOW_ONCE, REJECT, PermissionOption
from trunkline.interfaces.workspace import Workspace
from trunkline.wire import codec
from trunkline_symphony import builtin_tools, wire

HUB_PREFIX = "mcp__hub__"

_ALWAYS = "allow_always"
_NO_ANSWER = "The user did not answer. Choose a safe default, or end your reply with the question."


class _Call(Struct):
    tool: str
    parent: str | None
    fragments: list[str] = field(default_factory=list)
    shown: ev.ToolStart | None = None
    is_running: bool = False
    gate: GateOutcome | None = None


class Calls:
    def __init__(
        self,
        workspace: Workspace,
        max_nesting: int,
        claim_hub_call: Callable[[str], bool],
        reply: Callable[[str, str], None],
    ) -> None:
        """`reply` gives Symphony the answer to the request with that id."""
        self._workspace = workspace
        self._max_nesting = max_nesting
        self._claim_hub_call = claim_hub_call
        self._reply = reply
        self.always_allowed: set[str] = set()
        self._calls: dict[str, _Call] = {}
        self._approvals: dict[str, str] = {}
        """The tool that each open approval is for."""
        self._decisions: dict[str | None, GateOutcome] = {}
        """A rule's decision names no call: it is for the next one that the same agent starts."""

    def run_ended(self) -> None:
        for table in (self._calls, self._approvals, self._decisions):
            table.clear()

    def parent_of_hub_call(self, tool: str) -> str | None:
        name = HUB_PREFIX + tool
        parents = {call.parent for call in self._calls.values() if call.is_running and call.tool == name}
        return parents.pop() if len(parents) == 1 else None

    def overwrites(self, key: str, old_text: str | None) -> list[ev.Event]:
        """Corrects the diff of a write, which was made from the disk."""
        call = self._calls.get(key)
        if not (call and call.tool == "write_file" and call.shown and call.shown.diffs):
            return []
        diffs = [self._workspace.overwrite(it.path, old_text, it.new_text) for it in call.shown.diffs]
        return [ev.ToolUpdate(tool_call_id=key, diffs=diffs)]

    def keep_choice(self, tool: str, option_id: str | None) -> None:
        if option_id == _ALWAYS:
            self.always_allowed.add(tool)

    def answer(self, answer: Answer) -> None:
        tool = self._approvals.pop(answer.request_id, None)
        if tool is None:
            self._reply(answer.request_id, _NO_ANSWER if answer.value is None else str(answer.value))
            return
        # Symphony's own "Always allow" would silence the questions for every tool, so it is never sent.
        self.keep_choice(tool, answer.option_id)
        allowed = answer.option_id in (ALLOW_ONCE.option_id, _ALWAYS)
        self._reply(answer.request_id, "Allow once" if allowed else "Deny")

    def translate(self, payload: wire.CallPayload, parent: str | None) -> list[ev.Event]:
        match payload:
            case wire.ToolCallStarted():
                self._calls[card_id(parent, payload.tool_call_id)] = _Call(payload.tool_name, parent)
            case wire.ToolCallDelta():
                if call := self._calls.get(card_id(parent, payload.tool_call_id)):
                    call.fragments.append(payload.delta)
            case wire.ToolCallArguments():
                if call := self._calls.get(card_id(parent, payload.tool_call_id)):
                    call.fragments = [payload.arguments]
            case wire.AutoDecision():
                self._decisions[parent] = GateOutcome(
                    disposition="allowed" if payload.decision == "allow" else "denied",
                    origin="engine",
                    settlement="rule",
                )
            case wire.QuestionAsked():
                return self._approve(payload, parent) if payload.kind == "approval" else [self._ask(payload)]
            case wire.ToolExecutionStarted():
                key = card_id(parent, payload.tool_call_id)
                call = self._calls.setdefault(key, _Call(payload.tool_name, parent))
                call.is_running, call.gate = True, self._decisions.pop(parent, call.gate)
                return [] if call.tool.startswith(HUB_PREFIX) else self._show(key, call, payload.arguments)
            case wire.ToolExecutionOutput():
                key = card_id(parent, payload.tool_call_id)
                return [ev.ToolOutput(tool_call_id=key, delta=payload.delta, stream=payload.stream)]
            case wire.ToolExecutionCompleted():
                return self._complete(payload, parent)
            case _:
                assert_never(payload)
        return []

    def _show(self, key: str, call: _Call, arguments: object) -> list[ev.Event]:
        if call.shown:
            return []
        call.shown = builtin_tools.start(key, call.tool, arguments, self._workspace)
        return [call.shown.model_copy()]

    def _joined_arguments(self, call: _Call) -> Any:
        text = "".join(call.fragments)
        try:
            return codec.decode(text.encode(errors="replace"), self._max_nesting)
        except codec.Malformed:
            return text or None

    def _approve(self, question: wire.QuestionAsked, parent: str | None) -> list[ev.Event]:
        """The question comes before the parsed arguments, so the card is made from their fragments."""
        tool, key = question.tool_name or "this tool", card_id(parent, question.tool_call_id or "")
        call = self._calls.get(key)
        shown = self._show(key, call, self._joined_arguments(call)) if call else []
        if tool in self.always_allowed:
            if call:
                call.gate = GateOutcome(disposition="allowed", origin="engine", settlement="grant")
            self._reply(question.request_id, "Allow once")
            return shown
        self._approvals[question.request_id] = tool
        request = ev.PermissionRequest(
            request_id=question.request_id,
            tool_call_id=key if call else None,
            title=f"Allow {tool}?",
            detail=question.question,
            options=options_for(tool),
        )
        return [*shown, request]

    def _ask(self, question: wire.QuestionAsked) -> ev.Question:
        # It does not say which agent asks, and two agents may use the same call id.
        requesters = [
            key
            for key, call in self._calls.items()
            if call.is_running and key == card_id(call.parent, question.tool_call_id or "")
        ]
        return ev.Question(
            request_id=question.request_id,
            tool_call_id=requesters[0] if len(requesters) == 1 else None,
            text=question.question,
            choices=question.choices or None,
            default=question.default or None,
        )

    def _complete(self, done: wire.ToolExecutionCompleted, parent: str | None) -> list[ev.Event]:
        key = card_id(parent, done.tool_call_id)
        call = self._calls.pop(key, None) or _Call(done.tool_name, parent)
        if call.tool.startswith(HUB_PREFIX) and self._claim_hub_call(call.tool.removeprefix(HUB_PREFIX)):
            return []
        end = builtin_tools.end(key, done, self._workspace)
        end.gate = call.gate
        return [*self._show(key, call, self._joined_arguments(call)), end]


def options_for(tool: str) -> list[PermissionOption]:
    name = f"Always allow {tool} in this session"
    return [ALLOW_ONCE, PermissionOption(option_id=_ALWAYS, name=name, kind="allow_always"), REJECT]


def card_id(parent: str | None, call_id: str) -> str:
    return f"{parent}/{call_id}" if parent else call_id
