"""Runs an ACP agent, and opens its session."""

import asyncio
from collections.abc import Mapping
from typing import Any, assert_never

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.keys import HUB_KEY
from trunkline.events.record import Json
from trunkline.sessions.engine import EngineContext, EngineError
from trunkline.sessions.line_engine import LineEngine
from trunkline.sessions.steers import Steers
from trunkline.wire import rpc
from trunkline_acp.engine import link
from trunkline_acp.engine.archive import AGENTS_OWN, AcpArchive
from trunkline_acp.engine.borrowing import Borrower
from trunkline_acp.engine.conversation import Conversation
from trunkline_acp.engine.greeting import Agent, hello, read_agent
from trunkline_acp.engine.hub_calls import HUB_SERVER, LONGEST_PREFIX
from trunkline_acp.engine.translate import unknown
from trunkline_acp.wire import LOGIN_NEEDED

# The keys of `context.memory`, which is stored.
_SESSION = "sessionId"
_WAS_PROMPTED = "wasPrompted"
# Answers can pile up only if the agent sends requests and does not read.
_MOST_REQUESTS_WHILE_FULL = 1024


class AcpEngine(LineEngine):
    program = "acp"
    has_default_command = False
    how_to_install = 'Name the agent with --engine-command, as in "opencode acp".'
    archive = AcpArchive
    tool_prefix = LONGEST_PREFIX
    call_limit_sec = 60  # The default of MCP's TypeScript SDK, on which most agents are built.
    max_tools = 100  # With the agent's own, that stays under the 128 that OpenAI takes.

    _peer: rpc.Peer

    def __init__(self, context: EngineContext) -> None:
        super().__init__(context)
        self._steers = Steers()
        self._borrower = Borrower(context.editor, context.session_id)
        self._conversation: Conversation | None = None
        self._requests_while_full = 0
        if context.session_id.startswith(AGENTS_OWN) and not context.memory:
            context.memory.update(
                {_SESSION: context.session_id.removeprefix(AGENTS_OWN), _WAS_PROMPTED: True}
            )

    @classmethod
    def options_before_start(cls, argv: list[str], env: Mapping[str, str]) -> None:
        return None

    @property
    def instruction_delivery(self) -> None:
        return None

    async def start(self) -> None:
        context = self.context
        await super().start()
        assert self.child
        self._peer = rpc.Peer(self.child.stdin, self, context.limits.max_nesting)
        agent = Agent()
        try:
            agent = read_agent(await self._ask("initialize", hello(self._borrower.capabilities)))
            self.can_resume = agent.reopens_with is not None
            self.capabilities = ("steer",) if agent.steers_with else ()
            conversation = self._conversation = Conversation(
                context, self._peer, agent, self._borrower, self._steers
            )
            await self._open_session(conversation)
            if agent.takes_system_prompt:
                context.instructions.are_in_system_prompt()
        except rpc.RpcError as error:
            raise EngineError(f"The agent could not start: {agent.explain(error)}") from None
        for option_id in list(context.chosen):
            is_set = asyncio.Event()
            conversation.set_option(option_id, is_set.set)
            if not await self.lives_until(is_set):
                raise EngineError(f"The agent could not start: it {await self.lost()}")
        conversation.announce()

    async def lost(self) -> str:
        ending = await super().lost()
        if self._conversation:
            self._conversation.show_held_calls()
        return ending

    async def stop(self) -> None:
        self._conversation = None
        self._borrower.end()
        self._borrower = Borrower(self.context.editor, self.context.session_id)
        await super().stop()

    def send(self, command: cmd.Command) -> None:
        if (conversation := self._conversation) is None:
            return
        match command:
            case cmd.Prompt():
                self.context.memory[_WAS_PROMPTED] = True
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

    def receive(self, message: Any) -> None:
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
        self._requests_while_full = self._requests_while_full + 1 if self._peer.writer.is_full else 0
        if self.child and self._requests_while_full > _MOST_REQUESTS_WHILE_FULL:
            self.child.stdin.close()
            self.child.ended.set()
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
        context, memory = self.context, self.context.memory
        hub = {"name": HUB_SERVER, "command": context.endpoint.command, "args": context.endpoint.args}
        place: Json = {"cwd": str(context.cwd), "mcpServers": [hub | {"env": [], "_meta": {HUB_KEY: True}}]}
        if conversation.agent.takes_system_prompt and (text := context.instructions.text()):
            place["systemPrompt"] = {"mode": "append", "content": [{"type": "text", "text": text}]}
        if _SESSION in memory and await self._reopen(conversation, place):
            return
        opened = await self._ask("session/new", place)
        if not isinstance(session_id := opened.get("sessionId"), str):
            raise EngineError("The agent's answer to session/new has no sessionId.")
        conversation.id = memory[_SESSION] = session_id
        conversation.hear_settings(opened)
        if conversation.agent.has_archive:
            context.hide_archived(AGENTS_OWN + session_id)

    async def _reopen(self, conversation: Conversation, place: Json) -> bool:
        memory, cause = self.context.memory, "it has neither session/resume nor session/load"
        if method := conversation.agent.reopens_with:
            conversation.is_replaying = True
            try:
                conversation.hear_settings(await self._ask(method, {"sessionId": memory[_SESSION], **place}))
                conversation.id = memory[_SESSION]
                return True
            except rpc.RpcError as error:
                if error.code == LOGIN_NEEDED:
                    raise
                cause = conversation.agent.explain(error)
            finally:
                conversation.is_replaying = False
        if memory.pop(_WAS_PROMPTED, False):
            text = f"The agent starts afresh, and does not know the conversation so far: {cause}"
            self.context.emit(ev.Notice(level="warning", code="conversation_lost", text=text))
        return False

    async def _ask(self, method: str, params: Json) -> Json:
        assert self.child
        return await link.ask(self.child, self._peer, method, params)
