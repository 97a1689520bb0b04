"""One session as the editor sees it: its prompts in, and its updates, requests and answers out."""

from collections import deque

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import RunResult, RunStatus
from trunkline.events.record import Json
from trunkline.sessions.session import CommandRefused, Session
from trunkline.wire import rpc
from trunkline.wire.channel import Channel
from trunkline_acp.asking import Ask
from trunkline_acp.updates import Updates
from trunkline_acp.wire import engine_error

_STOP_REASONS: dict[RunStatus, str] = {
    "completed": "end_turn",
    "cancelled": "cancelled",
    "max_steps": "max_turn_requests",
    "max_tokens": "max_tokens",
    "refused": "refusal",
}


class Thread:
    def __init__(self, session: Session, channel: Channel, *, takes_notices: bool) -> None:
        self.prompts: deque[rpc.Request] = deque()
        """The prompts not yet answered, oldest first."""
        self._session = session
        self._channel = channel
        self._updates = Updates(takes_notices=takes_notices)
        self._asks: dict[str, Ask] = {}
        self._unanswered: dict[str, rpc.Sent] = {}
        self._cancelled: set[rpc.Request] = set()
        self._run_answers_prompt = False

    def prompt(self, request: rpc.Request, prompt: cmd.Prompt) -> None:
        try:
            self._session.send(prompt)
        except CommandRefused as refusal:
            raise rpc.RpcError(rpc.INVALID_PARAMS, str(refusal)) from None
        self.prompts.append(request)

    def cancel(self) -> None:
        self._cancelled.update(self.prompts)  # Their runs may be over already, with the ending not yet sent.
        self._session.send(cmd.Cancel())

    async def relay(self) -> None:
        async for batch in self._session.events():
            updates: list[Json] = []
            for event in batch:
                updates += self._updates.translate(event)
                if event.type != "text_delta":
                    self._send_updates(updates)
                    updates = []
                    self._react(event)
            self._send_updates(updates)
            await self._channel.writer.room()

    def _react(self, event: ev.Event) -> None:
        match event:
            case ev.RunStart():
                self._run_answers_prompt = event.cause == "prompt"
            case ev.Done() if self._run_answers_prompt:
                self._answer_prompt(self.prompts.popleft(), event.result)
            case ev.Question() if not event.choices:
                text = f"The engine asked: {event.text}\nYou can answer in your next prompt."
                self._send_updates(
                    self._updates.translate(ev.Notice(level="info", code="question", text=text))
                )
                self._session.send(cmd.Answer(request_id=event.request_id))
            case ev.PermissionRequest() | ev.Question():
                self._ask(Ask(event, self._updates.open_calls.get(event.tool_call_id or "")))
            case ev.PermissionResolved() | ev.QuestionResolved():
                self._resolve(event)

    def _answer_prompt(self, request: rpc.Request, result: RunResult) -> None:
        status = "cancelled" if request in self._cancelled else result.status
        self._cancelled.discard(request)
        if status in _STOP_REASONS:
            request.reply({"stopReason": _STOP_REASONS[status]})
        else:
            request.fail(engine_error(result.error.message if result.error else "The engine gave no cause."))

    def _ask(self, ask: Ask) -> None:
        request_id = ask.request.request_id

        def answered(reply: rpc.Reply) -> None:
            del self._unanswered[request_id]
            self._session.send(ask.answer(reply))

        self._asks[request_id] = ask
        self._send_updates(ask.updates_before())
        params = {"sessionId": self._session.id, **ask.params()}
        self._unanswered[request_id] = self._channel.peer.request(
            "session/request_permission", params, answered
        )

    def _resolve(self, resolution: ev.PermissionResolved | ev.QuestionResolved) -> None:
        if sent := self._unanswered.pop(resolution.request_id, None):
            self._channel.peer.forget(sent)
            if not self._cancelled:  # An editor that cancels closes its own dialogs.
                self._channel.peer.notify("$/cancel_request", {"requestId": sent.id})
        if ask := self._asks.pop(resolution.request_id, None):
            self._send_updates(ask.updates_after(resolution))

    def _send_updates(self, updates: list[Json]) -> None:
        self._channel.peer.notify_each("session/update", {"sessionId": self._session.id}, "update", updates)
