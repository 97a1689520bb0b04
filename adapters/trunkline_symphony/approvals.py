"""Answers our hook, which holds each call to one of Symphony's own tools until the session allows it."""

from collections.abc import Callable
from functools import partial
from typing import assert_never

from trunkline.events.failure import REFUSALS, GateOutcome
from trunkline.events.record import Json
from trunkline.interfaces.engine import EngineContext
from trunkline.interfaces.permissions import Use
from trunkline.wire import codec
from trunkline_symphony import wire
from trunkline_symphony.buffers import Buffers, Copy
from trunkline_symphony.calls import Calls, options_for
from trunkline_symphony.translate import Translator

REQUEST_PREFIX = "trunkline-"

_BUFFERED = ("read_file", "write_file", "patch")
_FREE = (
    *("ask_user", "spawn_agent", "skill", "memory_search", "memory_get"),
    "memory",  # To change this session's own notes.
    "bash",  # To read or stop a job that was allowed.
    "web_search",  # Symphony asks about it.
)


def _use_of(call: wire.TrunklineCall) -> Use | None:
    match call.tool_name:
        case "bash" if call.action not in ("output", "stop"):
            return Use(command=call.command)
        case "write_file" | "generate_image":
            return Use(edits=[call.path])
        case "memory" if call.path:
            return Use(edits=[call.path])
        case "patch":  # One that misses quotes the closest lines.
            return Use(edits=[call.path], reads=[call.path])
        case "read_file" | "search":
            return Use(reads=[call.path or "."])
    return None


class Approvals:
    def __init__(
        self, context: EngineContext, translator: Translator, calls: Calls, reply: Callable[[str, str], None]
    ) -> None:
        """`reply` gives Symphony the answer to the request with that id."""
        self._context = context
        self._translator = translator
        self._calls = calls
        self._reply = reply
        self._buffers = Buffers(context)
        self._waiting: set[str] = set()

    def hear(self, request: wire.HookRequest) -> None:
        self._waiting.add(request.request_id)
        match request:
            case wire.TrunklineCall():
                self._check(request)
            case wire.TrunklineUsed():
                self._buffers.take_back(request.place, partial(self._settle, request))
            case wire.TrunklineFound():
                self._answer(request, {"readable": list(filter(self._may_read, request.paths))})
            case _:
                assert_never(request)

    def refuse(self, request_id: str, reason: str) -> None:
        self._reply(request_id, codec.to_text({"error": reason}))

    def run_ended(self) -> None:
        self._waiting.clear()
        self._buffers.discard_copies()

    def _check(self, call: wire.TrunklineCall) -> None:
        card, tool, use = self._translator.card_of(call), call.tool_name, _use_of(call)
        check, decided = self._context.permissions.check, partial(self._decided, call, card)
        if use:
            check(use, card, decided)
        elif tool in _FREE or tool in self._calls.always_allowed:
            self._settle(call, None)
        else:  # An add-on's tool could do anything.
            options, keep = options_for(tool), partial(self._calls.keep_choice, tool)
            check(
                Use(command=""),
                card,
                decided,
                title=f"Allow {tool}?",
                options=options,
                on_chosen=lambda choice: keep(choice.option_id),
            )

    def _may_read(self, path: str) -> bool:
        outcome = self._context.permissions.decide(Use(reads=[path]))
        return outcome is not None and outcome.disposition == "allowed"

    def _decided(self, call: wire.TrunklineCall, card: str, outcome: GateOutcome) -> None:
        if outcome.disposition == "denied":
            self._settle(call, REFUSALS[outcome.settlement])
        elif call.tool_name in _BUFFERED and call.path:
            lent = partial(self._lent, call, card)
            self._buffers.lend(call.path, lent, to_edit=call.tool_name != "read_file")
        else:
            self._settle(call, None)

    def _lent(self, call: wire.TrunklineCall, card: str, copy: Copy | None) -> None:
        if copy and copy.is_unsaved and call.request_id in self._waiting:
            for event in self._calls.overwrites(card, copy.text):
                self._context.emit(event)
        self._answer(call, {"ok": True, "copy": copy and str(copy.place)})

    def _settle(self, request: wire.HookRequest, error: str | None) -> None:
        self._answer(request, {"error": error} if error else {"ok": True})

    def _answer(self, request: wire.HookRequest, answer: Json) -> None:
        if request.request_id in self._waiting:
            self._waiting.remove(request.request_id)
            self._reply(request.request_id, codec.to_text(answer))
