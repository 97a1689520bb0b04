"""Passes an agent's requests for files, terminals, URLs and extensions on to the editor."""

from functools import partial

from trunkline.events.record import Json
from trunkline.interfaces.engine import Editor
from trunkline.wire import rpc
from trunkline_acp.capabilities import advertises, is_extension
from trunkline_acp.link import answer_with
from trunkline_acp.protocol import ELICITATION

_NEEDS = {
    "fs/read_text_file": ("fs", "readTextFile"),
    "fs/write_text_file": ("fs", "writeTextFile"),
    ELICITATION: ("elicitation", "url"),
    **{f"terminal/{it}": ("terminal",) for it in ("create", "output", "wait_for_exit", "kill", "release")},
}
_MOST_UNANSWERED = 1024


def asks_to_open_url(request: rpc.Request) -> bool:
    return request.method == ELICITATION and request.params.get("mode") == "url"


class EditorRelay:
    def __init__(self, editor: Editor | None, session_id: str) -> None:
        self.capabilities: Json = editor.capabilities if editor else {}
        self.terminals: set[str] = set()
        """Those that the agent has made and not released."""
        self._editor = editor
        self._session = {"sessionId": session_id}
        self._cancellable: dict[rpc.RequestId, rpc.Sent] = {}
        self._for_user: set[rpc.RequestId] = set()
        """Those of them that may have opened a dialog."""
        self._unanswered = 0
        self._has_ended = False

    def check_offered(self, request: rpc.Request) -> None:
        need = _NEEDS.get(request.method)
        is_offered = advertises(self.capabilities, *need) if need else is_extension(request.method)
        if not (self._editor and is_offered):
            raise rpc.no_such_method(request)

    def forward(self, request: rpc.Request) -> None:
        self.check_offered(request)
        assert self._editor
        need = _NEEDS.get(request.method)
        if self._unanswered >= _MOST_UNANSWERED:
            raise rpc.RpcError(
                rpc.INVALID_REQUEST, f"{_MOST_UNANSWERED} requests wait for the editor already."
            )
        self._unanswered += 1
        if request.method == "terminal/release":
            self.terminals.discard(str(request.params.get("terminalId")))
        params = request.params | self._session if need or "sessionId" in request.params else request.params
        if request.method == ELICITATION:
            params.pop("requestId", None)  # One of ours, which would mean another to the editor.
        if request.method == ELICITATION or not need:
            self._for_user.add(request.id)
        self._cancellable[request.id] = self._editor.request(
            request.method, params, partial(self._pass, request)
        )

    def cancel(self, request_id: object) -> None:
        sent = self._cancellable.pop(request_id, None) if isinstance(request_id, rpc.RequestId) else None
        if self._editor and sent:
            self._editor.cancel(sent)

    def end(self) -> None:
        """Release the terminals of an agent that is gone, or their commands would run on."""
        self._has_ended = True
        while self._for_user:
            self.cancel(self._for_user.pop())
        while self._editor and self.terminals:
            params = {"terminalId": self.terminals.pop(), **self._session}
            self._editor.request("terminal/release", params, lambda reply: None)

    def _pass(self, request: rpc.Request, reply: rpc.Reply) -> None:
        self._unanswered -= 1
        self._for_user.discard(request.id)
        self._cancellable.pop(request.id, None)
        match reply:
            case rpc.Result({"terminalId": str(terminal_id)}) if request.method == "terminal/create":
                self.terminals.add(terminal_id)
        if self._has_ended:
            self.end()
        else:
            answer_with(request, reply, "editor")
