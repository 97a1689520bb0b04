"""One session with one process of the agent: commands to it, and its updates and requests back."""

from collections.abc import Callable, Iterable
from functools import partial

from pydantic import ValidationError

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.events.steers import Steers
from trunkline.interfaces.engine import EngineContext
from trunkline.interfaces.workspace import Workspace
from trunkline.wire import rpc
from trunkline_acp.engine import settings, wire
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.editor_relay import EditorRelay
from trunkline_acp.engine.gate.editor import EditorGate
from trunkline_acp.engine.handshake import Agent
from trunkline_acp.engine.own_runs import OwnRun
from trunkline_acp.engine.prompts import blocks_for, meta_for
from trunkline_acp.engine.requests import AgentRequests, unanswered
from trunkline_acp.engine.translate import Translator, unknown
from trunkline_acp.protocol import ELICITATION, LOGIN_NEEDED, PERMISSION, SETTINGS_UPDATES


class Conversation:
    def __init__(
        self,
        context: EngineContext,
        peer: rpc.Peer,
        agent: Agent,
        editor: EditorRelay,
        steers: Steers,
    ) -> None:
        self.agent = agent
        self.id: str | None = None
        """The agent's id for it. Until it is known, any update is taken to be about it."""
        self.is_replaying = False
        self.settings = settings.Settings(is_gateway=agent.is_gateway)
        self._context = context
        self._peer = peer
        self._steers = steers
        calls = Calls(
            Workspace(context.cwd),
            editor.terminals,
            context.claim_hub_call,
            is_gateway=agent.is_gateway,
            habits=agent.habits,
        )
        calls.shows_at_once = context.editor is not None
        self._translator = Translator(agent, calls)
        self._requests = AgentRequests(
            calls, context.is_hub_tool, context.permissions, is_gateway=agent.is_gateway
        )
        self._editor = EditorGate(editor, calls, context.permissions)
        self._is_announced = False
        self._is_in_run = False
        """From when the agent is sent a prompt until it answers, or is sent a cancel."""
        self._is_between_prompts = False
        """From a prompt's answer to the next prompt. Before the first, it may still be replaying a load."""
        self._own_run: OwnRun | None = None
        self.was_refused = False
        """Whether the last prompt needed a login."""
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
        if not self._own_run:
            self._translator.calls.run_ended()  # What was reported between runs belongs to none.
        self.close_own_run()
        self._is_in_run, self._is_between_prompts = True, False
        on_reply = partial(self._end_run, is_command=self.settings.has_command(prompt.text))
        self._request("session/prompt", {"prompt": self._blocks(prompt), **meta_for(prompt)}, on_reply)

    def steer(self, steer: cmd.Steer) -> None:
        def report(reply: rpc.Reply | None) -> None:
            match reply:
                case rpc.Result({"outcome": "injected"} | {"accepted": True}):
                    self._emit([self._steers.report("applied", steer.text)])
                case _:
                    self._emit([self._steers.report("blocked", steer.text)])

        if self._is_live and self.agent.steers_with:
            self._request(self.agent.steers_with, {"prompt": self._blocks(steer)}, report)
        else:
            report(None)

    def cancel(self) -> None:
        if self._own_run:
            self._own_run.is_cancelled = True
        if self._after_changes:  # The agent has not got the prompt.
            self._after_changes = partial(
                self._end_run, rpc.Result({"stopReason": "cancelled"}), is_command=False
            )
            if not self._own_run:
                return
        self._peer.notify("session/cancel", {"sessionId": self.id})
        self._leave_run()

    def answer(self, answer: cmd.Answer) -> None:
        self._requests.answer(answer)

    def end_step(self) -> None:
        self._emit(self._translator.end_step())

    def close_own_run(self) -> None:
        if self._own_run:
            self._own_run.close()
            self._own_run = None

    def show_held_calls(self) -> None:
        self._emit([*self._translator.calls.run_ended(), *self._translator.calls.agent_ended()])

    @property
    def has_commands_running(self) -> bool:
        return bool(self._translator.calls.left_running)

    def more_text_in(self, params: Json) -> str | None:
        update, is_of_run = params.get("update"), self._is_in_run and params.get("sessionId") == self.id
        return self._translator.more_text_in(update) if is_of_run and isinstance(update, dict) else None

    def text_fields(self) -> Json:
        return self._translator.text_fields

    def on_request(self, request: rpc.Request) -> None:
        if request.method not in (PERMISSION, ELICITATION):
            self._editor.forward(request)
        elif self._is_live or self._may_begin_run:
            self._requests.open(request, self._emit_in_run)
        else:
            request.reply(unanswered(request))

    def on_notification(self, method: str, params: Json) -> None:
        update = params.get("update")
        if method == "$/cancel_request":
            self._emit(self._requests.withdraw(params.get("requestId")))
            self._editor.cancel(params.get("requestId"))
        elif method != "session/update" or not isinstance(update, dict):
            self._emit([unknown(method, params)])
        elif self.id is not None and params.get("sessionId") != self.id:
            self._emit([unknown("other_session", params)])
        elif update.get("sessionUpdate") in SETTINGS_UPDATES:
            self.settings.keep_rest(update)
            self.hear_settings(update)
        elif not self.is_replaying or update.get("sessionUpdate") == "notice":
            events = self._translator.translate(update)
            if self._may_begin_run and self._is_work(update, events):
                self._begin_own_run()
            self._emit(events)
        if self._own_run and params.get("sessionId") == self.id:
            self._own_run.heard()
            if self.agent.habits.ends_run(method, params):
                self._end_own_run()

    @property
    def _is_live(self) -> bool:
        return self._is_in_run or (self._own_run is not None and not self._own_run.is_cancelled)

    @property
    def _may_begin_run(self) -> bool:
        return self._is_between_prompts and self._own_run is None

    def _is_work(self, update: Json, events: list[ev.Event]) -> bool:
        """Not usage, a plan or late news of a call, which follow a run that is over."""
        if update.get("sessionUpdate") == "tool_call" and self._translator.calls.open:
            return True
        return any(
            isinstance(it, ev.TextDelta | ev.ReasoningDelta | ev.ToolStart) and not it.parent_tool_call_id
            for it in events
            if update.get("sessionUpdate") != "tool_call_update"
        )

    def _begin_own_run(self) -> None:
        if self._may_begin_run:
            calls, is_prompt_waiting = self._translator.calls, self._context.is_prompt_waiting
            self._own_run = OwnRun(calls, self._requests, is_prompt_waiting, self._end_own_run)
            self._emit([ev.RunStart(cause="engine")])

    def _end_own_run(self) -> None:
        assert self._own_run
        if self._after_changes:  # The work has been shown in the run of a prompt that is yet to be sent.
            self.close_own_run()
        else:
            reason = "cancelled" if self._own_run.is_cancelled else "end_turn"
            self._end_run(rpc.Result({"stopReason": reason}), is_command=False)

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
        self.close_own_run()
        self._is_between_prompts = True
        self.was_refused = isinstance(reply, rpc.RpcError) and reply.code == LOGIN_NEEDED
        self._emit(self._translator.end_run(reply, is_command=is_command))

    def _leave_run(self) -> None:
        self._is_in_run = False
        self._requests.close_all()

    def _blocks(self, said: cmd.Prompt | cmd.Steer) -> list[Json]:
        blocks, warnings = blocks_for(self.agent, said)
        self._emit(warnings)
        return blocks

    def _request(self, method: str, params: Json, on_reply: Callable[[rpc.Reply], None]) -> None:
        self._peer.request(method, {"sessionId": self.id, **params}, on_reply)

    def _show_settings(self) -> None:
        if self._is_announced:
            self._emit([*self.settings.take_rest(), self.settings.info(self._context.session_id)])

    def _emit_in_run(self, events: Iterable[ev.Event]) -> None:
        self._begin_own_run()
        self._emit(events)

    def _emit(self, events: Iterable[ev.Event]) -> None:
        for event in events:
            self._context.emit(event)
