"""One session as the editor sees it: its prompts in, its updates out, and its files for the engine."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator
from itertools import islice

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import ENGINE, RunResult
from trunkline.events.record import Json
from trunkline.interfaces.channel import ClientChannel
from trunkline.interfaces.engine import NEEDS_LOGIN, Login
from trunkline.interfaces.front import Session
from trunkline.wire import rpc
from trunkline_acp import protocol
from trunkline_acp.capabilities import is_extension
from trunkline_acp.front.handshake import Abilities
from trunkline_acp.front.v1 import settings
from trunkline_acp.front.v1.notices import NO_CAUSE
from trunkline_acp.front.v1.params import engine_error
from trunkline_acp.front.v1.subagents import SubagentRouter
from trunkline_acp.front.v1.updates import Updates
from trunkline_acp.protocol import LOGIN_NEEDED, LOGIN_STATUS, STOP_REASONS, VISIT_ENDED, Update

log = logging.getLogger(__name__)

_TAIL_EVERY_SEC = 0.1
_REPLAY_BATCH = 100
_ENGINE_WAIT_SEC = 20
_ONLY_SHOWN = ("text_delta", "tool_start")
CANCELLED = {"stopReason": "cancelled"}


class EditorAccess:
    def __init__(self, peer: rpc.Peer, abilities: Abilities) -> None:
        self.capabilities = abilities.for_agent()
        self._peer = peer

    def request(self, method: str, params: Json, on_reply: Callable[[rpc.Reply], None]) -> rpc.Sent:
        return self._peer.request(method, params, on_reply)

    def cancel(self, sent: rpc.Sent) -> None:
        self._peer.notify("$/cancel_request", {"requestId": sent.id})


class EditorSession:
    def __init__(self, session: Session, channel: ClientChannel, abilities: Abilities, login: Login) -> None:
        self.session = session
        session.editor, session.login = EditorAccess(channel.peer, abilities), login
        self._prompts: dict[rpc.Request, cmd.Prompt] = {}
        """The prompts not yet answered, oldest first."""
        self.ended = asyncio.Event()
        self._channel = channel
        self._is_for_gateway = abilities.is_gateway
        self._router = SubagentRouter(session.id, str(session.cwd), abilities, self._send_updates)
        self._settings = settings.Settings(
            takes_switches=abilities.switches, is_for_gateway=abilities.is_gateway
        )
        self._unanswered: dict[str, rpc.Sent] = {}
        self._visits: dict[str, list[str]] = {}
        """By open call, the ids of its requests to visit a URL."""
        self._cancelled: set[rpc.Request] = set()
        self._run_answers_prompt = False
        self._has_run = False
        self._tail_timer: asyncio.TimerHandle | None = None

    def opening(self) -> Json:
        return self._settings.opening(self.session.settings.info())

    def prompt(self, request: rpc.Request, prompt: cmd.Prompt) -> None:
        self.session.send(prompt)
        self._prompts[request] = prompt

    def cancel(self) -> None:
        self._cancelled.update(self._prompts)  # Their runs may be over, with the ending not yet sent.
        self.session.send(cmd.Cancel())

    def cancel_prompt(self, request_id: object) -> None:
        for request, prompt in list(self._prompts.items()):
            if request.id == request_id and self.session.withdraw(prompt):
                del self._prompts[request]
                request.reply(CANCELLED)

    async def set_option(self, option_id: str | None, value: str | bool) -> list[Json]:
        """Without `option_id`, `value` is one of the `modes`."""
        known = self.session.settings
        change = self._settings.change(known.info(), option_id, value)
        is_offered = any(it.id == change.id and it.takes(change.value) for it in known.info().options or ())
        if not (known.knows_options or is_offered):
            await self.session.start_engine()
            change = self._settings.change(known.info(), option_id, value)
        self.session.send(change)
        if change.id == ENGINE and self.session.is_idle:  # The answer is to have that engine's options.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self.session.start_engine(), _ENGINE_WAIT_SEC)
        self._show_settings()
        return self._settings.options(known.info())

    async def replay(self, history: Iterator[ev.Event]) -> None:
        notices = self._router.root.notices
        notices.is_replaying = True
        while batch := list(islice(history, _REPLAY_BATCH)):
            for event in batch:
                self._router.show(event)
            self._router.flush()
            await self._channel.writer.room()
            await asyncio.sleep(0)  # Other sessions go on meanwhile.
        notices.replay_ended()
        root = self._router.root
        self._router.add([*root.calls.replay_ended(), *root.background.replay_ended()])
        self._router.flush()

    async def relay(self) -> None:
        try:
            self._show_settings()
            async for batch in self.session.events(takes_text_batches=True):
                for event in batch:
                    conversation = self._router.show(event)
                    if event.type not in _ONLY_SHOWN and (event.type != "tool_end" or self._visits):
                        self._router.flush()
                        self._react(event, conversation)
                self._router.flush()
                await self._channel.writer.room()
            while self._prompts:  # It closed between two runs of a goal.
                self._answer_prompt(RunResult(status="cancelled"))
        except Exception as error:  # One session must not end the others.
            log.exception("relaying session %s failed", self.session.id)
            self.session.close()
            for request in self._prompts:
                request.fail(engine_error(f"Trunkline failed: {error!r}. Load the thread again."))
            self._prompts.clear()
        finally:
            self.ended.set()

    def _react(self, event: ev.Event, conversation: Updates) -> None:
        match event:
            case ev.RunStart():
                self._run_answers_prompt |= event.cause == "prompt"
                if not self._has_run:  # Zed drops what comes before it has registered the session.
                    self._has_run = True
                    self._router.add([settings.commands(self.session.settings.info())])
            case ev.Done(continues=None) if self._run_answers_prompt:
                self._run_answers_prompt = False
                self._answer_prompt(event.result)
            case ev.SessionInfo():
                self._show_settings()
            case ev.ToolOutput() if conversation.calls.tails.unsent and self._tail_timer is None:
                self._tail_timer = asyncio.get_running_loop().call_later(_TAIL_EVERY_SEC, self._show_tails)
            case ev.PermissionRequest() | ev.Question():
                if isinstance(event, ev.Question) and event.url and event.tool_call_id:
                    self._visits.setdefault(event.tool_call_id, []).append(event.request_id)
                self._ask(event.request_id, conversation)
            case ev.ToolEnd():
                for visit in self._visits.pop(event.tool_call_id, ()):
                    self._channel.peer.notify(VISIT_ENDED, {"elicitationId": visit})
            case ev.EngineEvent(engine="acp", name=kind, data=dict(fields)) if (
                kind in protocol.SETTINGS_UPDATES
            ):
                self._router.add(
                    [self._settings.with_agents_fields(self.session.settings.info(), kind, fields)]
                )
            case ev.EngineEvent(engine="acp", acp=None, name=method, data=dict(params)):
                if (
                    is_extension(method) or method in (VISIT_ENDED, LOGIN_STATUS)
                ) and "sessionUpdate" not in params:
                    ours = {"sessionId": self.session.id} if "sessionId" in params else {}
                    self._channel.peer.notify(method, params | ours)
            case ev.PermissionResolved() | ev.QuestionResolved():
                self._withdraw(event.request_id)

    def _show_settings(self) -> None:
        self._router.add(self._settings.changes(self.session.settings.info()))
        self._router.flush()

    def _show_tails(self) -> None:
        self._tail_timer = None
        if not self._channel.writer.is_full:
            self._router.show_tails()

    def _answer_prompt(self, result: RunResult) -> None:
        request = next(iter(self._prompts))
        del self._prompts[request]
        status = "cancelled" if request in self._cancelled else result.status
        self._cancelled.discard(request)
        extra = self._for_gateway({}, ev.Done(result=result)) if status == result.status else {}
        if status in STOP_REASONS:
            request.reply({"stopReason": STOP_REASONS[status], **self._router.root.usage, **extra})
            return
        error = engine_error(result.error.message if result.error else NO_CAUSE)
        if result.error and result.error.code in NEEDS_LOGIN:
            error = rpc.RpcError(LOGIN_NEEDED, error.message)
        if extra:
            error.data = (error.data or {}) | extra
        request.fail(error)

    def _for_gateway(self, message: Json, event: ev.Event) -> Json:
        return protocol.marked(message, event) if self._is_for_gateway else message

    def _ask(self, request_id: str, conversation: Updates) -> None:
        asked = conversation.requests[request_id]

        def answered(reply: rpc.Reply) -> None:
            del self._unanswered[request_id]
            self.session.send(asked.answer(reply))

        if asked.method is None:
            self.session.send(cmd.Answer(request_id=request_id))
        else:
            params = {
                "sessionId": conversation.session_id,
                **self._for_gateway(asked.params(), asked.request),
            }
            self._unanswered[request_id] = self._channel.peer.request(asked.method, params, answered)

    def _withdraw(self, request_id: str) -> None:
        if sent := self._unanswered.pop(request_id, None):
            self._channel.peer.forget(sent)
            if not self._cancelled:  # An editor that cancels closes its own dialogs.
                self._channel.peer.notify("$/cancel_request", {"requestId": sent.id})

    def _send_updates(self, session_id: str, updates: list[Update]) -> None:
        self._channel.peer.notify_each("session/update", {"sessionId": session_id}, "update", updates)
