"""One session as the editor sees it: its prompts in, and its updates, requests and answers out."""

import asyncio
from collections import deque
from collections.abc import Iterator
from itertools import islice

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import RunResult
from trunkline.events.record import Json
from trunkline.sessions.session import Session
from trunkline.wire import rpc
from trunkline.wire.channel import Channel
from trunkline_acp import chain, settings, wire
from trunkline_acp.handshake import Abilities
from trunkline_acp.lending import Lender
from trunkline_acp.notices import NO_CAUSE
from trunkline_acp.updates import Updates
from trunkline_acp.view import View

_TAIL_EVERY_SEC = 0.1
_REPLAY_BATCH = 100


class Thread:
    def __init__(self, session: Session, channel: Channel, abilities: Abilities) -> None:
        self.session = session
        session.editor = Lender(channel.peer, abilities)
        self.prompts: deque[rpc.Request] = deque()
        """The prompts not yet answered, oldest first."""
        self.ended = asyncio.Event()
        self._channel = channel
        self._is_for_gateway = abilities.is_gateway
        self._view = View(session.id, str(session.cwd), abilities, self._send_updates)
        self._settings = settings.Settings(takes_switches=abilities.switches)
        self._unanswered: dict[str, rpc.Sent] = {}
        self._cancelled: set[rpc.Request] = set()
        self._run_answers_prompt = False
        self._has_run = False
        self._tail_timer: asyncio.TimerHandle | None = None

    def opening(self) -> Json:
        return self._settings.opening(self.session.settings.info())

    def prompt(self, request: rpc.Request, prompt: cmd.Prompt) -> None:
        self.session.send(prompt)
        self.prompts.append(request)

    def cancel(self) -> None:
        self._cancelled.update(self.prompts)  # Their runs may be over already, with the ending not yet sent.
        self.session.send(cmd.Cancel())

    async def set_option(self, option_id: str, value: str | bool) -> list[Json]:
        known = self.session.settings
        if not known.knows_options and all(it.id != option_id for it in known.info().options or ()):
            await self.session.start_engine()
        self.session.send(
            cmd.SetOption(id=option_id, value=settings.value_for(known.info(), option_id, value))
        )
        self._show_settings()
        return self._settings.options(known.info())

    async def replay(self, history: Iterator[ev.Event]) -> None:
        notices = self._view.root.notices
        notices.is_replaying = True
        while batch := list(islice(history, _REPLAY_BATCH)):
            for event in batch:
                self._view.show(event)
            self._view.flush()
            await self._channel.writer.room()
            await asyncio.sleep(0)  # Other sessions go on meanwhile.
        notices.replay_ended()

    async def relay(self) -> None:
        self._show_settings()
        try:
            async for batch in self.session.events(takes_bursts=True):
                for event in batch:
                    conversation = self._view.show(event)
                    if event.type != "text_delta":
                        self._view.flush()
                        self._react(event, conversation)
                self._view.flush()
                await self._channel.writer.room()
            while self.prompts:  # It closed between two runs of a goal.
                self._answer_prompt(RunResult(status="cancelled"))
        finally:
            self.ended.set()

    def _react(self, event: ev.Event, conversation: Updates) -> None:
        match event:
            case ev.RunStart():
                self._run_answers_prompt |= event.cause == "prompt"
                if not self._has_run:  # Zed drops what comes before it has registered the session.
                    self._has_run = True
                    self._view.add([settings.commands(self.session.settings.info())])
            case ev.Done(continues=None) if self._run_answers_prompt:
                self._run_answers_prompt = False
                self._answer_prompt(event.result)
            case ev.SessionInfo():
                self._show_settings()
            case ev.ToolOutput() if conversation.calls.tails.unsent and self._tail_timer is None:
                self._tail_timer = asyncio.get_running_loop().call_later(_TAIL_EVERY_SEC, self._show_tails)
            case ev.PermissionRequest() | ev.Question():
                self._ask(event.request_id, conversation)
            case ev.PermissionResolved() | ev.QuestionResolved():
                self._withdraw(event.request_id)

    def _show_settings(self) -> None:
        self._view.add(self._settings.changes(self.session.settings.info()))
        self._view.flush()

    def _show_tails(self) -> None:
        self._tail_timer = None
        if not self._channel.writer.is_full:
            self._view.show_tails()

    def _answer_prompt(self, result: RunResult) -> None:
        request = self.prompts.popleft()
        status = "cancelled" if request in self._cancelled else result.status
        self._cancelled.discard(request)
        extra = self._for_gateway({}, ev.Done(result=result)) if status == result.status else {}
        if status in wire.STOP_REASONS:
            request.reply({"stopReason": wire.STOP_REASONS[status], **extra})
            return
        error = wire.engine_error(result.error.message if result.error else NO_CAUSE)
        if result.error and result.error.code == "key_missing":
            error = rpc.RpcError(wire.LOGIN_NEEDED, error.message)
        if extra:
            error.data = (error.data or {}) | extra
        request.fail(error)

    def _for_gateway(self, message: Json, event: ev.Event) -> Json:
        return chain.marked(message, event) if self._is_for_gateway else message

    def _ask(self, request_id: str, conversation: Updates) -> None:
        ask = conversation.asks[request_id]

        def answered(reply: rpc.Reply) -> None:
            del self._unanswered[request_id]
            self.session.send(ask.answer(reply))

        if ask.method is None:
            self.session.send(cmd.Answer(request_id=request_id))
        else:
            params = {"sessionId": conversation.session_id, **self._for_gateway(ask.params(), ask.request)}
            self._unanswered[request_id] = self._channel.peer.request(ask.method, params, answered)

    def _withdraw(self, request_id: str) -> None:
        if sent := self._unanswered.pop(request_id, None):
            self._channel.peer.forget(sent)
            if not self._cancelled:  # An editor that cancels closes its own dialogs.
                self._channel.peer.notify("$/cancel_request", {"requestId": sent.id})

    def _send_updates(self, session_id: str, updates: list[Json]) -> None:
        self._channel.peer.notify_each("session/update", {"sessionId": session_id}, "update", updates)
