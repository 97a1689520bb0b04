"""Answers an editor's `session/*` requests, and finds the session that each is about."""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

import anyio
from anyio.abc import TaskGroup

from trunkline.events import commands as cmd
from trunkline.events.record import Json
from trunkline.interfaces.channel import ClientChannel
from trunkline.interfaces.engine import EngineError, KeyMissing, LoginNeeded, Opening
from trunkline.interfaces.front import Gateway, Session, SessionHeading
from trunkline.wire import rpc
from trunkline_acp.capabilities import is_extension, others_meta
from trunkline_acp.front import capabilities
from trunkline_acp.front.handshake import Abilities
from trunkline_acp.front.login_methods import KEY_METHOD
from trunkline_acp.front.logins import Logins
from trunkline_acp.front.session import EditorSession
from trunkline_acp.front.turns import Handler, Turns
from trunkline_acp.front.v1.params import (
    InSession,
    ListSessions,
    NewSession,
    OldSession,
    Prompt,
    SetMode,
    SetModel,
    SetOption,
    SetTitle,
)
from trunkline_acp.front.v1.prompts import to_prompt
from trunkline_acp.front.v1.settings import model_option
from trunkline_acp.link import answer_with
from trunkline_acp.protocol import LOGIN_NEEDED, NOT_FOUND, SET_MODEL, read_params

_PAGE = 100
_OPTIONS_WAIT_SEC = 4
_FORK = "session/fork"


class SessionMethods:
    def __init__(
        self, gateway: Gateway, channel: ClientChannel, tasks: TaskGroup, abilities: Abilities
    ) -> None:
        self.logins = Logins(gateway, channel.peer, tasks, abilities.for_agent())
        self._gateway = gateway
        self._channel = channel
        self._tasks = tasks
        self._abilities = abilities
        self._sessions: dict[str, EditorSession] = {}
        self._turns = Turns(tasks)
        self._archives = anyio.CapacityLimiter(4)  # A listing may start the engine.
        self._handlers: dict[str, Handler] = {
            "authenticate": self._authenticate,
            "auth/status": self._ask_of_login,
            "logout": self._ask_of_login,
            "session/new": self._new,
            "session/load": self._reopen,
            "session/resume": self._reopen,
            _FORK: self._fork,
            "session/list": self._list,
            "session/close": self._close,
            "session/delete": self._delete,
            "session/set_mode": self._set_mode,
            "session/set_config_option": self._set_option,
            SET_MODEL: self._set_model,
            "session/set_title": self._set_title,
            "session/prompt": self._prompt,
            "_session/steering": self._steer,
        }

    def handle(self, request: rpc.Request, then: Callable[[], None] | None = None) -> None:
        """`then` follows the handling of a `session/new`, however that ends."""
        is_ours = request.method in self._handlers
        if not (is_ours or is_extension(request.method)):
            raise rpc.no_such_method(request)
        # An extension may take any time, and a cancel must not wait behind it.
        session_id = request.params.get("sessionId") if is_ours else None
        handler = partial(self._new, then=then) if then else self._handlers.get(request.method, self._pass_on)
        self._turns.answer(session_id, request, handler)

    def pass_on_notification(self, method: str, params: Json) -> None:
        with contextlib.suppress(rpc.RpcError):
            self._addressee(params).tell_engine(method, params)

    def cancel_session(self, session_id: str) -> None:
        self._turns.cancel_session(session_id, self._cancel)

    def cancel_request(self, request_id: object) -> None:
        for opened in self._sessions.values():
            opened.cancel_prompt(request_id)
        self._turns.cancel_request(request_id)

    def _cancel(self, session_id: str) -> None:
        if opened := self._sessions.get(session_id):
            opened.cancel()

    async def _new(self, request: rpc.Request, then: Callable[[], None] = lambda: None) -> None:
        try:
            await self._open_new(request)
        finally:
            then()

    async def _open_new(self, request: rpc.Request) -> None:
        params = read_params(NewSession, request)
        self._check_room()
        session = self._gateway.open_session(params.folder(), params.servers(), self._opening(params))
        session.system_prompt = params.instructions()
        try:
            await self._present(request, session, sessionId=session.id)
        except LoginNeeded:
            with anyio.CancelScope(shield=True):
                await self._gateway.delete_session(session.id)
            raise

    async def _reopen(self, request: rpc.Request) -> None:
        params = read_params(OldSession, request)
        if params.session_id not in self._sessions:
            self._check_room()
        session = await self._gateway.reopen_session(
            params.session_id, params.folder(), params.servers(), self._opening(params)
        )
        session.system_prompt = params.instructions()
        await self._present(request, session)

    async def _fork(self, request: rpc.Request) -> None:
        if not self._engine_has(*capabilities.FORK):
            raise rpc.RpcError(rpc.METHOD_NOT_FOUND, "The engine has no session/fork.")
        params = read_params(OldSession, request)
        self._check_room()
        session = await self._gateway.fork_session(
            params.session_id, params.folder(), params.servers(), self._opening(params)
        )
        session.system_prompt = params.instructions()
        try:
            await self._present(request, session, sessionId=session.id)
        except BaseException:  # It would branch off later, from a conversation that had moved on.
            with anyio.CancelScope(shield=True):
                await self._gateway.delete_session(session.id)
            raise

    def _opening(self, params: NewSession) -> Opening:
        opening = params.opening(opens_urls=self._abilities.urls)
        if opening.system_prompt_override is not None and not self._engine_has(*capabilities.OVERRIDE):
            advice = 'Use the mode "append".'
            raise rpc.RpcError(
                rpc.INVALID_PARAMS, f"systemPrompt.mode: the engine takes no override. {advice}"
            )
        return opening

    def _engine_has(self, *path: str) -> bool:
        return capabilities.has(self._gateway.engine_handshake(), *path)

    def _check_room(self) -> None:
        limit = self._gateway.limits.max_sessions
        if self._gateway.count_open_sessions() >= limit:
            raise cmd.CommandRefused(f"{limit} sessions are open already (limits.max_sessions). Close one.")

    async def _present(self, request: rpc.Request, session: Session, **more: str) -> None:
        opened = EditorSession(session, self._channel, self._abilities, self.logins.login)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(session.close)
            history = session.history()
            if earlier := self._sessions.pop(session.id, None):
                await earlier.ended.wait()
            if request.method == "session/load":
                await opened.replay(history)
            if request.method == _FORK and (error := await session.start_engine()):
                raise error
            if not session.settings.knows_options:
                await self._wait_for_options(session, is_new=request.method == "session/new")
            on_failure.pop_all()
        self._sessions[session.id] = opened
        request.reply(more | opened.opening())
        self._tasks.start_soon(opened.relay)

    async def _wait_for_options(self, session: Session, *, is_new: bool) -> None:
        """Late options follow in an update. An agent's `modes`, `models` or want of a login cannot."""
        with anyio.move_on_after(None if self._gateway.is_engine_an_agent else _OPTIONS_WAIT_SEC):
            if isinstance(error := await session.start_engine(), LoginNeeded) and is_new:
                raise error

    async def _list(self, request: rpc.Request) -> None:
        params = read_params(ListSessions, request)
        async with self._archives:
            headings = await self._gateway.list_sessions(params.folder())
        request.reply(_page(headings, params.cursor))

    async def _close(self, request: rpc.Request) -> None:
        await self._end(self._find(read_params(InSession, request)))
        request.reply({})

    async def _delete(self, request: rpc.Request) -> None:
        session_id = read_params(InSession, request).session_id
        if opened := self._sessions.get(session_id):
            await self._end(opened)
        else:
            self._gateway.check_engine_of(session_id)
        await self._gateway.delete_session(session_id)
        request.reply({})

    async def _end(self, opened: EditorSession) -> None:
        del self._sessions[opened.session.id]
        opened.session.close()
        await opened.ended.wait()

    async def _set_mode(self, request: rpc.Request) -> None:
        params = read_params(SetMode, request)
        await self._find(params).set_option(None, params.mode_id)
        request.reply({})

    async def _set_option(self, request: rpc.Request) -> None:
        params = read_params(SetOption, request)
        request.reply({"configOptions": await self._find(params).set_option(params.config_id, params.value)})

    async def _set_model(self, request: rpc.Request) -> None:
        params = read_params(SetModel, request)
        opened = self._find(params)
        info = opened.session.settings.info()
        option = model_option(info)
        if option and (option.takes(params.model_id) or info.acp is None):
            await opened.set_option(option.id, params.model_id)
            request.reply({})
        else:  # Codex's older ids name a model and an effort at once.
            await self._pass_on(request)

    async def _set_title(self, request: rpc.Request) -> None:
        params = read_params(SetTitle, request)
        title = await self._gateway.rename_session(params.session_id, params.title)
        if (opened := self._sessions.get(params.session_id)) and self._engine_has(*capabilities.TITLE):
            # For the agent's own list. Ours is the one that counts, so nothing depends on the answer.
            with anyio.move_on_after(_OPTIONS_WAIT_SEC), contextlib.suppress(EngineError):
                await opened.session.ask_engine(request.method, request.params | {"title": title})
        request.reply({"title": title})

    async def _pass_on(self, request: rpc.Request) -> None:
        reply = await self._addressee(request.params).ask_engine(request.method, request.params)
        answer_with(request, reply, "engine")

    def _addressee(self, params: Json) -> Session:
        """An extension that names no session goes to the engine of the newest."""
        if "sessionId" in params:
            return self._find(InSession(session_id=str(params["sessionId"]))).session
        if not self._sessions:
            raise rpc.RpcError(
                rpc.METHOD_NOT_FOUND, "An extension reaches the engine only while a session is open."
            )
        return next(reversed(self._sessions.values())).session

    def _prompt(self, request: rpc.Request) -> None:
        params = read_params(Prompt, request)
        opened = self._find(params)
        prompt = to_prompt(params.prompt, partial(self._engine_has, "promptCapabilities"))
        prompt.acp = {"prompt": request.params["prompt"], "_meta": others_meta(request.params)}
        prompt.trace = cmd.trace_in(request.params.get("_meta"))
        opened.prompt(request, prompt)

    def _steer(self, request: rpc.Request) -> None:
        params = read_params(Prompt, request)
        session, prompt = self._find(params).session, to_prompt(params.prompt)
        if is_running := session.is_running:
            session.send(cmd.Steer(text=prompt.text, attachments=prompt.attachments))
        request.reply({"outcome": "injected" if is_running else "promptRequired"})

    async def _authenticate(self, request: rpc.Request) -> None:
        if request.params.get("methodId") == KEY_METHOD:
            for opened in list(self._sessions.values())[-1:]:
                if isinstance(error := await opened.session.start_engine(), KeyMissing | LoginNeeded):
                    raise rpc.RpcError(LOGIN_NEEDED, str(error))
            request.reply({})
        elif self._gateway.is_engine_an_agent:
            await self._ask_of_login(request)
        else:
            raise rpc.RpcError(rpc.INVALID_PARAMS, f"The only methodId is {KEY_METHOD!r}.")

    async def _ask_of_login(self, request: rpc.Request) -> None:
        if not self._gateway.is_engine_an_agent:
            raise rpc.no_such_method(request)
        result = await self.logins.pass_on(request)
        can_restart = self._engine_has("loadSession") or self._engine_has("sessionCapabilities", "resume")
        if request.method != "auth/status" and not can_restart:  # It would lose its conversation.
            for opened in [it for it in self._sessions.values() if not it.session.is_handed_over]:
                with contextlib.suppress(EngineError):
                    await opened.session.ask_engine(request.method, request.params)
        request.reply(result)

    def _find(self, params: InSession) -> EditorSession:
        if opened := self._sessions.get(params.session_id):
            return opened
        advice = "Send session/new, session/load or session/resume."
        raise rpc.RpcError(
            NOT_FOUND,
            f"There is no session {params.session_id[:100]!r} open. {advice}",
            {"sessionId": params.session_id},
        )


def _page(headings: Sequence[SessionHeading], cursor: str | None) -> Json:
    """The cursor is a place in the order, so sessions that come or go do not shift a later page."""
    if cursor is not None:
        after = _place(cursor)
        headings = [it for it in headings if it.place() > after]
    sessions = [
        {key: it for key, it in heading.to_wire().items() if key not in ("engine", "entry")}
        for heading in headings[:_PAGE]
    ]
    if len(headings) <= _PAGE:
        return {"sessions": sessions}
    return {"sessions": sessions, "nextCursor": "{!r}/{}".format(*headings[_PAGE - 1].place())}


def _place(cursor: str) -> tuple[float, str]:
    try:
        age, session_id = cursor.split("/", 1)
        return float(age), session_id
    except ValueError:
        raise rpc.RpcError(rpc.INVALID_PARAMS, "That cursor did not come from session/list.") from None
