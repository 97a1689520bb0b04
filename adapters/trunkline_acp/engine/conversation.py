"""One session with one process of the agent: commands to it, and its updates and requests back."""

from collections.abc import Callable, Iterable
from functools import partial

from pydantic import ValidationError

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.sessions.engine import EngineContext
from trunkline.sessions.steers import Steers
from trunkline.sessions.workspace import Workspace
from trunkline.wire import rpc
from trunkline_acp.asking import ELICITATION, PERMISSION
from trunkline_acp.engine import settings, wire
from trunkline_acp.engine.asks import Asks, unanswered
from trunkline_acp.engine.borrowing import Borrower
from trunkline_acp.engine.calls import Calls
from trunkline_acp.engine.greeting import Agent
from trunkline_acp.engine.translate import Translator, unknown
from trunkline_acp.prompts import to_blocks


class Conversation:
    def __init__(
        self,
        context: EngineContext,
        peer: rpc.Peer,
        agent: Agent,
        borrower: Borrower,
        steers: Steers,
    ) -> None:
        self.agent = agent
        self.id: str | None = None
        """The agent's id for it. Until it is known, any update is taken to be about it."""
        self.is_replaying = False
        self.settings = settings.Settings(is_gateway=agent.is_gateway)
        self._context = context
        self._peer = peer
        self._borrower = borrower
        self._steers = steers
        calls = Calls(
            Workspace(context.cwd), borrower.terminals, context.claim_hub_call, is_gateway=agent.is_gateway
        )
        self._translator = Translator(agent, calls)
        self._asks = Asks(calls, context.is_hub_tool, is_gateway=agent.is_gateway)
        self._is_announced = False
        self._is_in_run = False
        """From when the agent is sent a prompt until it answers, or is sent a cancel."""
        self._changes: list[Callable[[], None]] = []
        """The changes of options, of which the first is under way."""
        self._after_changes: Callable[[], None] | None = None
        """A prompt, or its cancelled ending. Agents handle requests side by side, so order is not enough."""

    def announce(self) -> None:
        """Not before the user's choices are back, or the session would take the defaults for a change."""
        self._is_announced = True
        self._show_settings()

    def hear_settings(self, state: object) -> None:
        try:
            self.settings.hear(wire.SessionState.from_wire(state))
        except ValidationError:
            self._emit([unknown("settings", state)])
        self._show_settings()

    def set_option(self, option_id: str, then: Callable[[], None] = lambda: None) -> None:
        """One at a time, since each answer lists all the options, and a model brings its own."""
        self._changes.append(partial(self._change, option_id, then))
        if len(self._changes) == 1:
            self._changes[0]()

    def prompt(self, prompt: cmd.Prompt) -> None:
        if self._changes:
            self._after_changes = partial(self.prompt, prompt)
            return
        self._translator.calls.run_ended()  # What was reported between runs belongs to none.
        self._is_in_run = True
        on_reply = partial(self._end_run, is_command=self.settings.has_command(prompt.text))
        trace = {"_meta": prompt.trace} if prompt.trace else {}
        self._request("session/prompt", {"prompt": self._blocks(prompt), **trace}, on_reply)

    def steer(self, steer: cmd.Steer) -> None:
        def report(reply: rpc.Reply | None) -> None:
            match reply:
                case rpc.Result({"outcome": "injected"} | {"accepted": True}):
                    self._emit([self._steers.report("applied", steer.text)])
                case _:
                    self._emit([self._steers.report("blocked", steer.text)])

        if self._is_in_run and self.agent.steers_with:
            self._request(self.agent.steers_with, {"prompt": self._blocks(steer)}, report)
        else:
            report(None)

    def cancel(self) -> None:
        if self._after_changes:  # The agent has not got the prompt.
            self._after_changes = partial(
                self._end_run, rpc.Result({"stopReason": "cancelled"}), is_command=False
            )
            return
        self._peer.notify("session/cancel", {"sessionId": self.id})
        self._leave_run()

    def answer(self, answer: cmd.Answer) -> None:
        self._asks.answer(answer)

    def end_step(self) -> None:
        self._emit(self._translator.end_step())

    def show_held_calls(self) -> None:
        self._emit(self._translator.calls.run_ended())

    def more_text_in(self, params: Json) -> str | None:
        update, is_of_run = params.get("update"), self._is_in_run and params.get("sessionId") == self.id
        return self._translator.more_text_in(update) if is_of_run and isinstance(update, dict) else None

    def on_request(self, request: rpc.Request) -> None:
        if request.method not in (PERMISSION, ELICITATION):
            self._borrower.forward(request)
        elif self._is_in_run:
            self._emit(self._asks.open(request))
        else:
            request.reply(unanswered(request))

    def on_notification(self, method: str, params: Json) -> None:
        update = params.get("update")
        if method == "$/cancel_request":
            self._emit(self._asks.withdraw(params.get("requestId")))
            self._borrower.cancel(params.get("requestId"))
        elif method != "session/update" or not isinstance(update, dict):
            self._emit([unknown(method, params)])
        elif self.id is not None and params.get("sessionId") != self.id:
            self._emit([unknown("other_session", params)])
        elif update.get("sessionUpdate") in settings.UPDATES:
            self.hear_settings(update)
        elif not self.is_replaying or update.get("sessionUpdate") == "notice":
            self._emit(self._translator.translate(update))

    def _change(self, option_id: str, then: Callable[[], None]) -> None:
        def go_on() -> None:
            then()
            del self._changes[0]
            if self._changes:
                self._changes[0]()
            elif held := self._after_changes:
                self._after_changes = None
                held()

        def settle(reply: rpc.Reply) -> None:
            if isinstance(reply, rpc.Result):
                self.hear_settings(reply.value or {})
            elif before is not None:
                self.settings.change(option_id, before)
                self._show_settings()
                text = f"The agent did not change {option_id}: {reply}"
                self._emit([ev.Notice(level="warning", code="option_refused", text=text)])
            go_on()

        before = self.settings.value(option_id)
        if request := self.settings.change(option_id, self._context.chosen[option_id]):
            self._show_settings()  # The session follows a refusal only as a change from this.
            self._request(*request, settle)
        else:
            go_on()

    def _end_run(self, reply: rpc.Reply, *, is_command: bool) -> None:
        self._leave_run()
        self._emit(self._translator.end_run(reply, is_command=is_command))

    def _leave_run(self) -> None:
        self._is_in_run = False
        self._asks.close_all()

    def _blocks(self, said: cmd.Prompt | cmd.Steer) -> list[Json]:
        text, images = said.text, said.attachments
        if images and not self.agent.takes_images:
            warning = "The agent takes no images, so it got only the text."
            self._emit([ev.Notice(level="warning", code="no_images", text=warning)])
            text, images = text or "(An image that could not be passed on.)", None
        blocks = to_blocks(cmd.Prompt(text="", attachments=images))
        return [{"type": "text", "text": text}, *blocks] if text else blocks

    def _request(self, method: str, params: Json, on_reply: Callable[[rpc.Reply], None]) -> None:
        self._peer.request(method, {"sessionId": self.id, **params}, on_reply)

    def _show_settings(self) -> None:
        if self._is_announced:
            self._emit([self.settings.info(self._context.session_id)])

    def _emit(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._context.emit(event)
