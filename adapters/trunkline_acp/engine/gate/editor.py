"""Holds an agent's requests for the editor's files and terminals until the session allows them."""

from collections.abc import Callable
from functools import partial

from trunkline.events.failure import REFUSALS, GateOutcome
from trunkline.interfaces.permissions import Permissions, Use
from trunkline.wire import rpc
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.editor_relay import EditorRelay
from trunkline_acp.engine.gate.uses import line_of_terminal, use_of_call, with_variables
from trunkline_acp.engine.requests import unified


class EditorGate:
    def __init__(self, relay: EditorRelay, calls: Calls, permissions: Permissions) -> None:
        self._relay = relay
        self._calls = calls
        self._permissions = permissions
        self._held: dict[rpc.RequestId, Callable[[], None]] = {}
        """What withdraws each open question."""

    def forward(self, request: rpc.Request) -> None:
        self._relay.check_offered(request)
        if (use := self._use_of(request)) is None:
            self._relay.forward(request)
            return
        self._held[request.id] = lambda: None
        detail = self._change_in(request) if use.edits and self._permissions.decide(use) is None else None
        withdraw = self._permissions.check(
            use, self._card_for(use), partial(self._decided, request), detail=detail
        )
        if request.id in self._held:
            self._held[request.id] = withdraw

    def cancel(self, request_id: object) -> None:
        if isinstance(request_id, rpc.RequestId) and request_id in self._held:
            self._held[request_id]()
        else:
            self._relay.cancel(request_id)

    def _use_of(self, request: rpc.Request) -> Use | None:
        path = it if isinstance(it := request.params.get("path"), str) else ""
        match request.method:
            case "fs/read_text_file":
                return Use(reads=[path])
            case "fs/write_text_file":
                return Use(edits=[path])
            case "terminal/create":
                use = Use(command=(line := line_of_terminal(request.params)))
                if self._was_allowed_when_asked(use):
                    return use  # So the variables are the agent's own, and not its model's.
                return Use(command=with_variables(line, request.params.get("env")))
        return None

    def _was_allowed_when_asked(self, use: Use) -> bool:
        if (known := self._permissions.decide(use)) is None:
            return False
        card = self._calls.open.get(self._card_for(use) or "")
        return known.settlement == "user" or bool(card and card.was_asked_about)

    def _card_for(self, use: Use) -> str | None:
        """The request names no call, so this is the only open one that does the same."""
        cards = [
            call.id
            for call in self._calls.open.values()
            if call.shown and (its := use_of_call(call.report)) and _includes(its, use)
        ]
        return cards[0] if len(cards) == 1 else None

    def _change_in(self, request: rpc.Request) -> str | None:
        match request.params:
            case {"path": str(path), "content": str(content)}:
                return unified(self._calls.workspace.write(path, content))
        return None

    def _decided(self, request: rpc.Request, outcome: GateOutcome) -> None:
        self._held.pop(request.id, None)
        try:
            if outcome.disposition == "denied":
                raise rpc.RpcError(rpc.INVALID_REQUEST, REFUSALS[outcome.settlement])
            self._relay.forward(request)
        except rpc.RpcError as error:
            request.fail(error)


def _includes(whole: Use, part: Use) -> bool:
    has_paths = {*part.edits} <= {*whole.edits} and {*part.reads} <= {*whole.reads}
    return has_paths and part.command == whole.command
