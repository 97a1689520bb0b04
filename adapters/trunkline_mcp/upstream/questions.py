"""Takes a legacy server's questions to the client whose call caused them, and never to another.

Over HTTP a question may come on its call's own stream. Otherwise it names no call, and is passed on only if
the server can be working for just one client. On a server that named clients share, that also counts calls
which it has answered.
"""

import time
from collections.abc import Callable, Collection
from typing import Protocol

from msgspec import Struct

from trunkline.events.record import Json
from trunkline.interfaces.connection import ORPHANED, AttemptListener, Roots, Withdraw, WrapHost, refusal
from trunkline.wire import rpc
from trunkline_mcp import protocol
from trunkline_mcp.protocol import ClientIdentity
from trunkline_mcp.upstream.transport import Question

_STILL_RUNNING_SEC = 3600
"""For how long a server may be at work on a call that was given up. It need not say when it stops."""
_ONLY_WITHIN_CALLS = ("sampling/createMessage", "elicitation/create")
_MOST_ABANDONERS = 64
_MOST_OPEN = 256
"""For each call, and for the questions that belong to none."""


class Cause(Protocol):
    client: object
    """None for the gateway's own listings."""
    listener: AttemptListener
    has_asked: bool


class _Open(Struct, eq=False):
    id: rpc.RequestId
    withdraw: Withdraw | None = None


class Questions:
    def __init__(
        self, in_flight: Callable[[], Collection[Cause]], roots: Roots | None, host: WrapHost | None = None
    ) -> None:
        self._host = host
        self._in_flight = in_flight
        self._roots = roots
        self._abandoned: dict[object, float] = {}
        self._open: dict[Cause | None, list[_Open]] = {}
        """Not by id, which a server may use twice."""

    @property
    def is_idle(self) -> bool:
        """Whether what the server says now can be about no client's call."""
        return not self._suspects() and not self._still_running()

    def cause(self) -> Cause | None:
        suspects = self._suspects()
        clients = {call.client for call in suspects}
        if len(clients) != 1:
            return None
        last = suspects[-1]
        return last if all(_is_same(it, last.client) for it in self._still_running()) else None

    def abandoned(self, client: object) -> None:
        if client is None:
            return
        for earlier in [it for it in self._abandoned if _is_same(it, client)]:
            del self._abandoned[earlier]
        self._abandoned[client] = time.monotonic()
        if len(self._abandoned) > _MOST_ABANDONERS:
            first, second, *_ = self._abandoned
            # They become one who is nobody, and so make every question doubtful.
            del self._abandoned[first]
            self._abandoned = {object(): self._abandoned.pop(second), **self._abandoned}

    def ask(self, question: Question, stream_of: Cause | None) -> None:
        cause, entry = stream_of or self.cause(), _Open(question.id)
        if len(self._open.get(cause, ())) >= _MOST_OPEN:
            reason = f"Refused: {_MOST_OPEN} questions are open already, which is the limit."
            question.answer(rpc.RpcError(rpc.INVALID_REQUEST, reason))
            return

        def respond(response: Json) -> None:
            if not self._close(cause, entry):
                return
            successor = self.cause() if response is ORPHANED and stream_of is None else None
            if successor and cause and successor.client == cause.client:
                self.ask(question, None)  # It may have been that other call's all along.
            else:
                error = response.get("error")
                question.answer(protocol.as_error(error) if error else rpc.Result(response["result"]))

        self._open.setdefault(cause, []).append(entry)
        relayed = {"method": question.method, "params": question.params}
        if self._host and stream_of is None:  # There is no other client, and it may outlast the call.
            if cause and question.method in _ONLY_WITHIN_CALLS:
                self._note_asking(cause)
            entry.withdraw = self._host.asked(relayed, respond)
        elif question.method == "ping":
            respond({"result": {}})
        elif question.method == "roots/list" and self._roots:
            self._roots.list(respond)
        elif question.method == "roots/list":
            respond(refusal("Roots are not offered to this server."))
        elif cause is None:
            respond(refusal("Trunkline cannot tell which client's call this question belongs to."))
        else:
            self._note_asking(cause)
            entry.withdraw = cause.listener.asked(relayed, respond)

    def withdrawn(self, question_id: object, stream_of: Cause | None) -> None:
        for cause in [stream_of] if stream_of else list(self._open):
            for entry in [it for it in self._open.get(cause, ()) if it.id == question_id]:
                if self._close(cause, entry) and entry.withdraw:
                    entry.withdraw()

    def withdraw_all(self, cause: Cause) -> None:
        """Its call goes on elsewhere, where these questions can no longer be answered."""
        for entry in list(self._open.get(cause, ())):
            self.withdrawn(entry.id, cause)

    def cut_off(self) -> None:
        """The server has ended, so a wrap's client need answer nothing."""
        for cause, entries in list(self._open.items()) if self._host else ():
            for entry in list(entries):
                self.withdrawn(entry.id, cause)

    def _note_asking(self, cause: Cause) -> None:
        cause.has_asked |= len(self._in_flight()) == 1 and not self._still_running()

    def _close(self, cause: Cause | None, entry: _Open) -> bool:
        """Returns whether it was still open."""
        entries = self._open.get(cause, [])
        if entry not in entries:
            return False
        entries.remove(entry)
        if not entries:
            del self._open[cause]
        return True

    def _suspects(self) -> list[Cause]:
        return [call for call in self._in_flight() if call.client is not None]

    def _still_running(self) -> set[object]:
        horizon = time.monotonic() - _STILL_RUNNING_SEC
        return {client for client, moment in self._abandoned.items() if moment > horizon}


def _is_same(earlier: object, client: object) -> bool:
    if isinstance(earlier, ClientIdentity) and isinstance(client, ClientIdentity) and earlier is not client:
        return earlier.has_left and earlier.program is not None and earlier.program == client.program
    return earlier == client
