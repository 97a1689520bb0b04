"""Passes `authenticate`, `auth/status` and `logout` to the agent.

Each session has a process of its own, and an editor logs in before it has any session. So these go to one
more process, which is started when it is needed and stopped once it has been idle for a while.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

import anyio
from anyio.abc import TaskGroup, TaskStatus

from trunkline.events.record import Json
from trunkline.interfaces.engine import EngineError, Login
from trunkline.interfaces.front import Gateway
from trunkline.redaction import REDACTOR
from trunkline.wire import rpc
from trunkline_acp.capabilities import greeting, is_extension, login_audience, others_meta
from trunkline_acp.link import Link, answer_with
from trunkline_acp.protocol import ELICITATION, LOGIN_STATUS, VISIT_ENDED

_IDLE_SEC = 30
_TRACE_KEYS = {"traceparent", "tracestate", "baggage"}
_SECRET_KEYS = ("api-key", "apiKey", "headers")


class Logins:
    def __init__(self, gateway: Gateway, editor: rpc.Peer, tasks: TaskGroup, capabilities: Json) -> None:
        self.login = Login()
        self._gateway = gateway
        self._editor = editor
        self._tasks = tasks
        self._capabilities = capabilities
        self._link: Link | None = None
        self._life = anyio.CancelScope()
        self._starting = anyio.Lock()
        self._asked: list[rpc.Request] = []
        """The editor's requests that the process is needed for."""

    async def greet(self, request: rpc.Request) -> None:
        """Only so that the agent's handshake is remembered. Raises EngineError or ConfigError."""
        async with self._process_for(request):
            self.stop()

    async def pass_on(self, request: rpc.Request) -> object:
        """Returns the agent's result, or raises its error."""
        REDACTOR.add(_secrets_in(request.params))
        async with self._process_for(request) as link:
            result = await link.ask(request.method, request.params, tells_of_cancel=True)
        if request.method != "auth/status":
            # An agent stores a login, except for what came in `_meta`, such as a key or a gateway's address.
            is_unstored = request.method == "authenticate" and _carries_credentials(request.params)
            self.login.request = request.params if is_unstored else None
            self.login.changes += 1
        return result

    def stop(self) -> None:
        self._link = None
        self._life.cancel()

    @contextlib.asynccontextmanager
    async def _process_for(self, request: rpc.Request) -> AsyncIterator[Link]:
        self._asked.append(request)
        self._life.deadline = float("inf")
        try:
            async with self._starting:
                link = self._link if self._link and not self._life.cancel_called else await self._start()
            yield link
        finally:
            self._asked.remove(request)
            if not self._asked:
                self._life.deadline = anyio.current_time() + _IDLE_SEC

    async def _start(self) -> Link:
        launch = self._gateway.engine_launch()
        link: Link = await self._tasks.start(self._live)
        try:
            with anyio.move_on_after(launch.startup_timeout_sec):
                answer = await link.ask("initialize", greeting(self._capabilities))
                audience = login_audience(self._capabilities)
                self._gateway.remember_handshake(answer, audience)
                if self.login.request:
                    with contextlib.suppress(rpc.RpcError):  # The user may be about to replace it.
                        await link.ask("authenticate", self.login.request)
                self._link = link
                return link
            raise EngineError(f"The agent was not ready within {launch.startup_timeout_sec:g} s.")
        except BaseException:
            self.stop()
            raise

    async def _live(self, task_status: TaskStatus[Link]) -> None:
        launch, folder = self._gateway.engine_launch(), self._gateway.working_folder
        link = Link(launch.argv, folder, launch.env, self._gateway.limits, self._hear, self._ask_editor)
        try:
            with anyio.CancelScope() as self._life:
                task_status.started(link)
                await link.child.lives_until(asyncio.Event())
        finally:
            if self._link is link:
                self._link = None
            with anyio.CancelScope(shield=True):
                await link.child.stop()

    def _hear(self, method: str, params: Json) -> None:
        is_for_editor = method in (LOGIN_STATUS, VISIT_ENDED) or is_extension(method)
        # Nothing may come before the answer to `initialize`, which is sent once the link is gone again.
        if is_for_editor and self._link and not self._editor.writer.is_full:
            self._editor.notify(method, params)

    def _ask_editor(self, request: rpc.Request) -> None:
        """A login may show a link and a code, or ask for a value."""
        if request.method != ELICITATION or not (self._link and self._asked):
            raise rpc.no_such_method(request)
        params = request.params | {"requestId": self._asked[-1].id}
        self._editor.request(request.method, params, lambda reply: answer_with(request, reply, "editor"))


def _carries_credentials(params: Json) -> bool:
    """Any other request must not be repeated, since it may open a browser each time."""
    return bool(others_meta(params).keys() - _TRACE_KEYS)


def _secrets_in(found: object, *, is_secret: bool = False) -> Iterator[str]:
    if isinstance(found, dict):
        for key, value in found.items():
            yield from _secrets_in(value, is_secret=is_secret or key in _SECRET_KEYS)
    elif is_secret and isinstance(found, str):
        yield from (found, found.removeprefix("Bearer "))
