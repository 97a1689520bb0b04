"""Runs an ACP agent, and opens its session.

Each process gets `initialize`, then a session (reopened by the ids in `memory`, or else new), then the user's
options. From there on its `Conversation` has the messages.
"""

import asyncio
from collections.abc import Mapping
from typing import Any, assert_never

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.record import HUB_KEY, Json
from trunkline.events.steers import Steers
from trunkline.interfaces.engine import EngineContext, EngineError, EngineLaunch, LoginNeeded
from trunkline.interfaces.line_engine import LineEngine
from trunkline.interfaces.permissions import USE_KINDS
from trunkline.wire import codec, rpc
from trunkline.wire.posix.pipes import UnreadAnswers
from trunkline_acp import link
from trunkline_acp.capabilities import login_audience, others_meta
from trunkline_acp.engine.agents import HUB_SERVER, LONGEST_PREFIX
from trunkline_acp.engine.archive import AGENTS_OWN, AcpArchive
from trunkline_acp.engine.conversation import Conversation
from trunkline_acp.engine.editor_relay import EditorRelay, asks_to_open_url
from trunkline_acp.engine.handshake import Agent, initialize_params, read_agent
from trunkline_acp.engine.memory import EngineMemory
from trunkline_acp.engine.translate import unknown
from trunkline_acp.protocol import LOGIN_NEEDED, SET_MODEL


class AcpEngine(LineEngine):
    program = "acp"
    has_default_command = False
    how_to_install = 'Name the agent with --engine-command, as in "opencode acp".'
    has_own_login = True
    gated = dict.fromkeys(USE_KINDS, "when_it_asks")
    archive = AcpArchive
    tool_prefix = LONGEST_PREFIX
    call_limit_sec = 60  # The default of MCP's TypeScript SDK, on which most agents are built.
    max_tools = 100  # With the agent's own, that stays under the 128 that OpenAI takes.

    _peer: rpc.Peer

    def __init__(self, context: EngineContext) -> None:
        super().__init__(context)
        self._steers = Steers()
        self._editor = EditorRelay(context.editor, context.session_id)
        self._conversation: Conversation | None = None
        self._unread = UnreadAnswers()
        self._login_changes = 0
        """As of the start of the running process."""
        self._memory = _memory_of(context.session_id, context.memory)

    @classmethod
    def memory_of_fork(cls, session_id: str, memory: Json) -> Json:
        return _memory_of(session_id, memory).for_fork()

    @classmethod
    def options_before_start(cls, argv: list[str], env: Mapping[str, str]) -> None:
        return None

    @classmethod
    def log_in(cls, launch: EngineLaunch, method_id: str | None) -> None:
        from trunkline_acp.engine.terminal_login import log_in

        log_in(launch, method_id)

    @property
    def has_old_login(self) -> bool:
        """An agent may read its login only as it starts, and the user may have logged in in a terminal."""
        was_refused = self._conversation is not None and self._conversation.was_refused
        return was_refused or self._login_changes != self.context.login.changes

    @property
    def instruction_delivery(self) -> None:
        return None

    @property
    def has_jobs(self) -> bool:
        return self._conversation is not None and self._conversation.has_commands_running

    async def start(self) -> None:
        context = self.context
        self._login_changes = context.login.changes
        await super().start()
        assert self.child
        self._peer = rpc.Peer(self.child.stdin, self, context.limits.max_nesting)
        self._peer.encode = codec.encode_for_engine
        agent, audience = Agent(), login_audience(self._editor.capabilities)
        try:
            answer = await self._ask("initialize", initialize_params(self._editor.capabilities))
            agent = read_agent(answer, has_editor=context.editor is not None)
            context.remember_handshake(answer, audience)
            self.can_resume = agent.reopens_with is not None
            self.capabilities = ("steer",) if agent.steers_with else ()
            conversation = self._conversation = Conversation(
                context, self._peer, agent, self._editor, self._steers
            )
            if context.login.request:
                await self._ask("authenticate", context.login.request)
            await self._open_session(conversation)
            if agent.takes_system_prompt:
                context.instructions.are_in_system_prompt()
        except rpc.RpcError as error:
            if error.code != LOGIN_NEEDED:
                raise EngineError(f"The agent could not start: {agent.explain(error)}") from None
            raise LoginNeeded(agent.explain(error), error) from None
        for option_id in list(context.chosen):
            is_set = asyncio.Event()
            conversation.set_option(option_id, is_set.set)
            if not await self.lives_until(is_set):
                raise EngineError(f"The agent could not start: it {await self.lost()}")
        conversation.announce()

    async def lost(self) -> str:
        ending = await super().lost()
        if self._conversation:
            self._conversation.close_own_run()
            self._conversation.show_held_calls()
        return ending

    async def stop(self) -> None:
        if self._conversation:
            self._conversation.close_own_run()
        self._conversation = None
        self._editor.end()
        self._editor = EditorRelay(self.context.editor, self.context.session_id)
        await super().stop()

    def send(self, command: cmd.Command) -> None:
        if (conversation := self._conversation) is None:
            return
        match command:
            case cmd.Prompt():
                if conversation.id is not None and self._memory.prompted(conversation.id):
                    self.context.save_memory()
                conversation.prompt(command)
            case cmd.Steer():
                conversation.steer(command)
            case cmd.Cancel():
                conversation.cancel()
            case cmd.Answer():
                conversation.answer(command)
            case cmd.Compact() | cmd.SetGoal() | cmd.SetOption():
                raise ValueError(f"ACP has no {command.type}")
            case _:
                assert_never(command)

    def apply_option(self, option_id: str) -> bool:
        assert self._conversation
        self._conversation.set_option(option_id)
        return True

    async def request(self, method: str, params: Json) -> rpc.Reply:
        conversation = self._conversation
        assert self.child and conversation
        params = _about(conversation.id, params)
        reply = await link.reply_to(self.child, self._peer, method, params, tells_of_cancel=True)
        if isinstance(reply, rpc.Result) and method == SET_MODEL:
            conversation.hear_settings({"currentModelId": params.get("modelId")})
        match reply:
            case rpc.Result({"sessionId": conversation.id} as result):
                return rpc.Result(_about(self.context.session_id, dict(result)))
        return reply

    def notify(self, method: str, params: Json) -> None:
        if self._conversation:
            self._peer.notify(method, _about(self._conversation.id, params))

    def is_own_command(self, text: str) -> bool:
        return self._conversation is not None and self._conversation.settings.has_command(text)

    def enclosing_call(self, tool: str) -> None:
        """Never known. But a hub call is beginning, which the agent may report late or not at all."""
        if self._conversation:
            self._conversation.end_step()

    def fragment_in(self, message: Any) -> str | None:
        is_update = isinstance(message, dict) and message.get("method") == "session/update"
        if not (self._conversation and is_update and "id" not in message):
            return None
        return self._conversation.more_text_in(it) if isinstance(it := message.get("params"), dict) else None

    def text_fields(self) -> Json:
        return self._conversation.text_fields() if self._conversation else {}

    def receive(self, message: Any) -> None:
        if self.child and isinstance(message, dict) and "jsonrpc" not in message:
            self.child.note_stray_json(codec.encode(message))
        self._peer.route(message, b"")

    def stand_in_for(self, outline: Json, reason: str) -> Json | None:
        if "id" not in outline:
            return None
        error = rpc.RpcError(rpc.INVALID_REQUEST, reason)
        if "method" not in outline:
            return {"id": outline["id"], "error": error.to_wire()}
        self._peer.send_error(outline["id"], error)
        return None

    def on_request(self, request: rpc.Request) -> None:
        if self.child and self._unread.is_one_too_many(self._peer.writer):
            self.child.stdin.close()
            self.child.ended.set()
        elif asks_to_open_url(request):
            self._editor.forward(request)
        elif self._conversation:
            self._conversation.on_request(request)
        else:
            raise rpc.RpcError(rpc.INVALID_REQUEST, "Answer initialize first.")

    def on_notification(self, method: str, params: Json) -> None:
        if self._conversation:
            self._conversation.on_notification(method, params)
        else:
            self.context.emit(unknown(method, params))

    def on_garbage(self, error: rpc.RpcError, line: bytes) -> None:
        self.context.emit(unknown("not_json_rpc", error.message))

    async def _open_session(self, conversation: Conversation) -> None:
        place = _place(self.context, conversation.agent)
        if source := self._memory.fork_of:
            await self._fork(conversation, source, place)
        elif not await self._reopen(conversation, place):
            self._memory.begun(await self._begin(conversation, "session/new", place))

    async def _begin(self, conversation: Conversation, method: str, params: Json) -> str:
        opened = await self._ask(method, params)
        if not isinstance(session_id := opened.get("sessionId"), str):
            raise EngineError(f"The agent's answer to {method} has no sessionId.")
        conversation.id = session_id
        _hear_opening(conversation, opened)
        if conversation.agent.has_archive:
            self.context.hide_archived(AGENTS_OWN + session_id)
        return session_id

    async def _fork(self, conversation: Conversation, source: str, place: Json) -> None:
        if not conversation.agent.forks:
            raise EngineError("The agent cannot fork a session.")
        conversation.is_replaying = True
        agents_id = await self._begin(conversation, "session/fork", {"sessionId": source, **place})
        self._memory.forked(agents_id)
        self.context.save_memory()
        if method := conversation.agent.reopens_with:  # Some agents only store the fork, and do not open it.
            _hear_opening(conversation, await self._ask(method, {"sessionId": agents_id, **place}))
        conversation.is_replaying = False

    async def _reopen(self, conversation: Conversation, place: Json) -> bool:
        method, last = conversation.agent.reopens_with, self._memory.last_prompted
        cause = "it has neither session/resume nor session/load"
        for agents_id in self._memory.ids if method else ():
            conversation.is_replaying = True
            try:
                _hear_opening(conversation, await self._ask(str(method), {"sessionId": agents_id, **place}))
            except rpc.RpcError as error:
                if error.code == LOGIN_NEEDED:
                    raise
                cause = conversation.agent.explain(error)
                continue
            finally:
                conversation.is_replaying = False
            conversation.id = agents_id
            if last not in (None, agents_id):
                self._warn_of_loss(
                    f"The agent has its conversation {agents_id} back, and does not know the turns that "
                    f"were taken meanwhile in {last}."
                )
            return True
        if last is not None:
            self._warn_of_loss(f"The agent starts afresh, and does not know the conversation so far: {cause}")
        return False

    def _warn_of_loss(self, text: str) -> None:
        self.context.emit(ev.Notice(level="warning", code="conversation_lost", text=text))

    async def _ask(self, method: str, params: Json) -> Json:
        assert self.child
        return await link.ask(self.child, self._peer, method, params)


def _memory_of(session_id: str, stored: Json) -> EngineMemory:
    memory = EngineMemory(stored)
    if session_id.startswith(AGENTS_OWN) and not stored:
        memory.prompted(session_id.removeprefix(AGENTS_OWN))
    return memory


def _place(context: EngineContext, agent: Agent) -> Json:
    """What each request that opens a session says."""
    opening = context.opening
    hub = {"name": HUB_SERVER, "command": context.endpoint.command, "args": context.endpoint.args}
    place: Json = {"cwd": str(context.cwd), "mcpServers": [hub | {"env": [], "_meta": {HUB_KEY: True}}]}
    if opening.folders and agent.takes_folders:
        place["additionalDirectories"] = list(map(str, opening.folders))
    if opening.meta:
        place["_meta"] = opening.meta
    overrides = opening.system_prompt_override is not None
    if overrides and not agent.takes_override:
        raise EngineError("The agent cannot replace its system prompt.")
    # Claude would ignore the editor's `_meta.systemPrompt` for ours, which can go before a prompt instead.
    is_free = agent.takes_system_prompt and (overrides or "systemPrompt" not in (opening.meta or {}))
    texts = [opening.system_prompt_override, context.instructions.text()] if is_free else []
    if overrides or any(texts):
        content = [{"type": "text", "text": text} for text in texts if text]
        place["systemPrompt"] = {"mode": "override" if overrides else "append", "content": content}
    return place


def _hear_opening(conversation: Conversation, answer: Json) -> None:
    conversation.settings.opening_meta = others_meta(answer)
    conversation.hear_settings(answer)


def _about(session_id: str | None, params: Json) -> Json:
    return params | {"sessionId": session_id} if "sessionId" in params else params
