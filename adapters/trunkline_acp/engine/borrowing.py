"""Passes an agent's `fs/*` and `terminal/*` requests to the editor, as far as it lends them."""

from trunkline.events.record import Json
from trunkline.sessions.editor import Editor
from trunkline.wire import rpc
from trunkline_acp.handshake import advertises

_NEEDS = {
    "fs/read_text_file": ("fs", "readTextFile"),
    "fs/write_text_file": ("fs", "writeTextFile"),
    **{f"terminal/{it}": ("terminal",) for it in ("create", "output", "wait_for_exit", "kill", "release")},
}


class Borrower:
    def __init__(self, editor: Editor | None, session_id: str) -> None:
        self.capabilities: Json = editor.capabilities if editor else {}
        self.terminals: set[str] = set()
        """Those that the agent has made and not released."""
        self._editor = editor
        self._session = {"sessionId": session_id}
        self._cancellable: dict[rpc.RequestId, rpc.Sent] = {}
        self._has_ended = False

    def forward(self, request: rpc.Request) -> None:
        need = _NEEDS.get(request.method)
        if not (self._editor and need and advertises(self.capabilities, *need)):
            raise rpc.no_such_method(request)
        if request.method == "terminal/release":
            self.terminals.discard(str(request.params.get("terminalId")))
        self._cancellable[request.id] = self._editor.request(
            request.method, request.params | self._session, lambda it: self._pass(request, it)
        )

    def cancel(self, request_id: object) -> None:
        sent = self._cancellable.pop(request_id, None) if isinstance(request_id, rpc.RequestId) else None
        if self._editor and sent:
            self._editor.cancel(sent)

    def end(self) -> None:
        """Release the terminals of an agent that is gone, or their commands would run on."""
        self._has_ended = True
        while self._editor and self.terminals:
            params = {"terminalId": self.terminals.pop(), **self._session}
            self._editor.request("terminal/release", params, lambda reply: None)

    def _pass(self, request: rpc.Request, reply: rpc.Reply) -> None:
        self._cancellable.pop(request.id, None)
        match reply:
            case rpc.Result({"terminalId": str(terminal_id)}) if request.method == "terminal/create":
                self.terminals.add(terminal_id)
        if self._has_ended:
            self.end()
        elif isinstance(reply, rpc.Result):
            request.reply(reply.value)
        elif isinstance(reply, rpc.RpcError):
            request.fail(reply)
        else:
            request.fail(rpc.RpcError(rpc.INTERNAL_ERROR, f"The editor's answer cannot be read: {reply}"))
