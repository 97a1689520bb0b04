"""Has what an editor says about one session take effect in order, and turns each failure into an error.

A request that need not wait is answered at once, with no task. While one waits, those behind it go into that
session's backlog.
"""

import contextlib
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from functools import partial

import anyio
from anyio.abc import TaskGroup

from trunkline.events import commands as cmd
from trunkline.interfaces.engine import EngineError, LoginNeeded
from trunkline.interfaces.errors import ConfigError, NoSuchSession, StoreError, WrongPlace
from trunkline.wire import rpc
from trunkline_acp.front.login_methods import agents_methods
from trunkline_acp.front.session import CANCELLED
from trunkline_acp.front.v1.params import engine_error
from trunkline_acp.protocol import NOT_FOUND, REQUEST_CANCELLED

log = logging.getLogger(__name__)

Handler = Callable[[rpc.Request], Awaitable[None] | None]

_MOST_WAITING = 1024
_NEVER_HALF_DONE = ("session/close", "session/delete")
_Step = partial[Awaitable[None] | None] | partial[None]


class Turns:
    def __init__(self, tasks: TaskGroup) -> None:
        self._tasks = tasks
        self._backlogs: dict[object, deque[_Step]] = {}
        self._waiting: set[rpc.Request] = set()
        """The requests in the backlogs."""
        self._under_way: dict[rpc.Request, anyio.CancelScope] = {}

    def answer(self, session_id: object, request: rpc.Request, handler: Handler) -> None:
        """Without a session's id, it waits for nothing."""
        if len(self._waiting) + len(self._backlogs) >= _MOST_WAITING:
            raise rpc.RpcError(rpc.INVALID_REQUEST, f"{_MOST_WAITING} requests are waiting already.")
        self._waiting.add(request)
        self._in_turn(session_id, partial(self._answer, request, handler))

    def cancel_session(self, session_id: str, cancel: Callable[[str], None]) -> None:
        backlog = self._backlogs.get(session_id)
        if not (backlog and backlog[-1].func == cancel):  # Two in a row do no more than one.
            self._in_turn(session_id, partial(cancel, session_id))

    def cancel_request(self, request_id: object) -> None:
        for request, scope in self._under_way.items():
            if request.id == request_id and request.method not in _NEVER_HALF_DONE:
                scope.cancel()
        for request in [it for it in self._waiting if it.id == request_id]:
            self._waiting.remove(request)
            backlog = self._backlogs[request.params["sessionId"]]
            backlog.remove(next(it for it in backlog if it.args[0] is request))
            if request.method == "session/prompt":
                request.reply(CANCELLED)
            else:
                request.fail(_cancelled())

    def _in_turn(self, session_id: object, step: _Step) -> None:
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

    def _answer(self, request: rpc.Request, handler: Handler) -> Awaitable[None] | None:
        async def finish(work: Awaitable[None]) -> None:
            with _failures_to(request), self._under_way[request] as scope:
                await work
            del self._under_way[request]
            if scope.cancelled_caught:
                request.fail(_cancelled())

        self._waiting.remove(request)
        with _failures_to(request):
            if work := handler(request):
                self._under_way[request] = anyio.CancelScope()
                return finish(work)
        return None


def _cancelled() -> rpc.RpcError:
    return rpc.RpcError(REQUEST_CANCELLED, "The request was cancelled.")


@contextlib.contextmanager
def _failures_to(request: rpc.Request) -> Iterator[None]:
    try:
        yield
    except rpc.RpcError as error:
        request.fail(error)
    except LoginNeeded as error:
        refusal = error.refusal
        if methods := agents_methods(refusal.data):
            refusal = rpc.RpcError(refusal.code, refusal.message, refusal.data | {"authMethods": methods})
        request.fail(refusal)
    except NoSuchSession as error:
        request.fail(rpc.RpcError(NOT_FOUND, str(error), {"sessionId": request.params.get("sessionId")}))
    except (cmd.CommandRefused, WrongPlace) as error:
        request.fail(rpc.RpcError(rpc.INVALID_PARAMS, str(error)))
    except (ConfigError, EngineError, StoreError) as error:
        request.fail(engine_error(str(error)))
    except Exception as error:  # One request must not end the other sessions.
        log.exception("handling %s failed", request.method)
        request.fail(engine_error(f"Trunkline failed: {error!r}"))
