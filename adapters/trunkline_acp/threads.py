"""Answers an editor's requests about sessions, and finds the one that a message is for."""

import contextlib
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import anyio
from anyio.abc import TaskGroup

from trunkline.app import Gateway
from trunkline.config.model import ConfigError
from trunkline.events import commands as cmd
from trunkline.sessions.catalogue import WrongPlace
from trunkline.sessions.engine import EngineError, KeyMissing
from trunkline.sessions.session import Session
from trunkline.sessions.settings import MODE
from trunkline.store.errors import NoSuchSession, StoreError
from trunkline.wire import rpc
from trunkline.wire.channel import Channel
from trunkline_acp import listing, wire
from trunkline_acp.handshake import KEY_METHOD, Abilities
from trunkline_acp.prompts import to_prompt
from trunkline_acp.thread import Thread

log = logging.getLogger(__name__)

_OPTIONS_WAIT_SEC = 4
_Step = Callable[[], Awaitable[None] | None]


class Threads:
    def __init__(self, gateway: Gateway, channel: Channel, tasks: TaskGroup, abilities: Abilities) -> None:
        self._gateway = gateway
        self._channel = channel
        self._tasks = tasks
        self._abilities = abilities
        self._threads: dict[str, Thread] = {}
        self._backlogs: dict[object, deque[_Step]] = {}
        self._handlers: dict[str, Callable[[rpc.Request], Awaitable[None] | None]] = {
            "authenticate": self._authenticate,
            "session/new": self._new,
            "session/load": self._reopen,
            "session/resume": self._reopen,
            "session/list": self._list,
            "session/close": self._close,
            "session/delete": self._delete,
            "session/set_mode": self._set_mode,
            "session/set_config_option": self._set_option,
            "session/prompt": self._prompt,
            "_session/steering": self._steer,
        }

    def handle(self, request: rpc.Request) -> None:
        if request.method not in self._handlers:
            raise rpc.no_such_method(request)
        self._in_turn(request.params.get("sessionId"), partial(self._answer, request))

    def cancel_session(self, session_id: str) -> None:
        def cancel() -> None:
            if thread := self._threads.get(session_id):
                thread.cancel()

        self._in_turn(session_id, cancel)

    def cancel_request(self, request_id: object) -> None:
        for thread in self._threads.values():
            if any(prompt.id == request_id for prompt in thread.prompts):
                thread.cancel()

    def _in_turn(self, session_id: object, step: _Step) -> None:
        """What is said about one session takes effect in order, and at once if nothing is ahead of it."""
        key = session_id if isinstance(session_id, str) else object()
        if key in self._backlogs:
            self._backlogs[key].append(step)
        elif work := step():
            self._backlogs[key] = deque()
            self._tasks.start_soon(self._work_through, key, work)

    async def _work_through(self, key: object, first: Awaitable[None]) -> None:
        await first
        while self._backlogs[key]:
            if work := self._backlogs[key].popleft()():
                await work
        del self._backlogs[key]

    def _answer(self, request: rpc.Request) -> Awaitable[None] | None:
        async def finish(work: Awaitable[None]) -> None:
            with _failures_to(request):
                await work

        with _failures_to(request):
            if work := self._handlers[request.method](request):
                return finish(work)
        return None

    async def _new(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.NewSession, request)
        session = self._gateway.open_session(params.folder(), params.servers())
        session.system_prompt = params.instructions()
        await self._present(request, session, sessionId=session.id)

    async def _reopen(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.OldSession, request)
        session = await self._gateway.reopen_session(params.session_id, params.folder(), params.servers())
        session.system_prompt = params.instructions()
        await self._present(request, session)

    async def _present(self, request: rpc.Request, session: Session, **more: str) -> None:
        thread = Thread(session, self._channel, self._abilities)
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(session.close)
            history = session.history()
            if earlier := self._threads.pop(session.id, None):
                await earlier.ended.wait()
            if request.method == "session/load":
                await thread.replay(history)
            if not session.settings.knows_options:  # Past this time, they follow in an update.
                with anyio.move_on_after(_OPTIONS_WAIT_SEC):
                    await session.start_engine()
            on_failure.pop_all()
        self._threads[session.id] = thread
        request.reply(more | thread.opening())
        self._tasks.start_soon(thread.relay)

    async def _list(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.ListSessions, request)
        request.reply(listing.page(await self._gateway.catalogue.headings(params.folder()), params.cursor))

    async def _close(self, request: rpc.Request) -> None:
        await self._end(self._find(wire.read_params(wire.InSession, request)))
        request.reply({})

    async def _delete(self, request: rpc.Request) -> None:
        session_id = wire.read_params(wire.InSession, request).session_id
        if thread := self._threads.get(session_id):
            await self._end(thread)
        await self._gateway.store.shelf.delete(session_id)
        request.reply({})

    async def _end(self, thread: Thread) -> None:
        del self._threads[thread.session.id]
        thread.session.close()
        await thread.ended.wait()

    async def _set_mode(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.SetMode, request)
        await self._find(params).set_option(MODE, params.mode_id)
        request.reply({})

    async def _set_option(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.SetOption, request)
        request.reply({"configOptions": await self._find(params).set_option(params.config_id, params.value)})

    def _prompt(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.Prompt, request)
        thread, prompt = self._find(params), to_prompt(params.prompt)
        prompt.trace = cmd.trace_in(request.params.get("_meta"))
        thread.prompt(request, prompt)

    def _steer(self, request: rpc.Request) -> None:
        params = wire.read_params(wire.Prompt, request)
        session, prompt = self._find(params).session, to_prompt(params.prompt)
        if is_running := session.is_running:
            session.send(cmd.Steer(text=prompt.text, attachments=prompt.attachments))
        request.reply({"outcome": "injected" if is_running else "promptRequired"})

    async def _authenticate(self, request: rpc.Request) -> None:
        if request.params.get("methodId") != KEY_METHOD:
            raise rpc.RpcError(rpc.INVALID_PARAMS, f"The only methodId is {KEY_METHOD!r}.")
        for thread in list(self._threads.values())[-1:]:
            if isinstance(error := await thread.session.start_engine(), KeyMissing):
                raise rpc.RpcError(wire.LOGIN_NEEDED, str(error))
        request.reply({})

    def _find(self, params: wire.InSession) -> Thread:
        if thread := self._threads.get(params.session_id):
            return thread
        advice = "Send session/new, session/load or session/resume."
        raise rpc.RpcError(
            wire.NOT_FOUND,
            f"There is no session {params.session_id[:100]!r} open. {advice}",
            _about(params.session_id),
        )


def _about(session_id: object) -> dict[str, object]:
    return {"sessionId": session_id}


@contextlib.contextmanager
def _failures_to(request: rpc.Request) -> Iterator[None]:
    try:
        yield
    except rpc.RpcError as error:
        request.fail(error)
    except NoSuchSession as error:
        request.fail(rpc.RpcError(wire.NOT_FOUND, str(error), _about(request.params.get("sessionId"))))
    except (cmd.CommandRefused, WrongPlace) as error:
        request.fail(rpc.RpcError(rpc.INVALID_PARAMS, str(error)))
    except (ConfigError, EngineError, StoreError) as error:
        request.fail(wire.engine_error(str(error)))
    except Exception as error:  # One request must not end the other sessions.
        log.exception("handling %s failed", request.method)
        request.fail(wire.engine_error(f"Trunkline failed: {error!r}"))
