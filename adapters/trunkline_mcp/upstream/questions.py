"""Takes a legacy server's questions to the client whose call caused them, and never to another.

Over HTTP a question may come on its call's own stream. Otherwise it names no call, and is passed on only if
the server can be working for just one client.
"""

import time
from collections.abc import Callable, Collection
from typing import Protocol

from trunkline.events.record import Json
from trunkline.hub.connection import ORPHANED, AttemptListener, Roots, Withdraw, refusal
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.upstream.transport import Question

_STILL_RUNNING_SEC = 3600
"""For how long a server may be at work on a call that was given up. It need not say when it stops."""


class Cause(Protocol):
    client: object
    """None for the gateway's own listings."""
    listener: AttemptListener
    has_asked: bool


class Questions:
    def __init__(self, in_flight: Callable[[], Collection[Cause]], roots: Roots | None) -> None:
        self._in_flight = in_flight
        self._roots = roots
        self._abandoned: dict[object, float] = {}
        self._open: dict[rpc.RequestId, Withdraw | None] = {}

    @property
    def is_idle(self) -> bool:
        """Whether what the server says now can be about no client's call."""
        return not self._suspects() and not self._still_running()

    def cause(self) -> Cause | None:
        suspects = self._suspects()
        clients = {call.client for call in suspects}
        if len(clients) != 1 or self._still_running() - clients:
            return None
        return suspects[-1]

    def abandoned(self, client: object) -> None:
        if client is not None:
            self._abandoned.pop(client, None)
            self._abandoned[client] = time.monotonic()
            if len(self._abandoned) > 2:  # Two are enough to make every question doubtful.
                del self._abandoned[next(iter(self._abandoned))]

    def ask(self, question: Question, stream_of: Cause | None) -> None:
        cause = stream_of or self.cause()

        def respond(response: Json) -> None:
            if question.id not in self._open:
                return
            del self._open[question.id]
            heir = self.cause() if response is ORPHANED and stream_of is None else None
            if (
                heir and cause and heir.client == cause.client
            ):  # It may have been that other call's all along.
                self.ask(question, None)
            else:
                error = response.get("error")
                question.answer(protocol.as_error(error) if error else rpc.Result(response["result"]))

        self._open[question.id] = None
        if question.method == "ping":
            respond({"result": {}})
        elif question.method == "roots/list" and self._roots:
            self._roots.list(respond)
        elif question.method == "roots/list":
            respond(refusal("Roots are not offered to this server."))
        elif cause is None:
            respond(refusal("Trunkline cannot tell which client's call this question belongs to."))
        else:
            cause.has_asked |= len(self._in_flight()) == 1 and not self._still_running()
            withdraw = cause.listener.asked({"method": question.method, "params": question.params}, respond)
            if question.id in self._open:
                self._open[question.id] = withdraw

    def withdrawn(self, question_id: object) -> None:
        if isinstance(question_id, rpc.RequestId) and (withdraw := self._open.pop(question_id, None)):
            withdraw()

    def _suspects(self) -> list[Cause]:
        return [call for call in self._in_flight() if call.client is not None]

    def _still_running(self) -> set[object]:
        horizon = time.monotonic() - _STILL_RUNNING_SEC
        return {client for client, moment in self._abandoned.items() if moment > horizon}
