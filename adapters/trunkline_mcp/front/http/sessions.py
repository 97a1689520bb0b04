"""The sessions of legacy clients on HTTP."""

import asyncio
import secrets
import time

from msgspec import Struct, field

from trunkline.interfaces.front import Gateway
from trunkline.wire import rpc
from trunkline_mcp.front.connection import Client
from trunkline_mcp.front.http.auth import Refusal
from trunkline_mcp.front.http.responses import Outbox
from trunkline_mcp.front.tasks.running import RunningTasks


class HttpSession(Struct):
    client: Client
    standing: Outbox
    id: str = field(default_factory=lambda: secrets.token_urlsafe(24))
    last_used: float = field(default_factory=time.monotonic)

    @property
    def is_busy(self) -> bool:
        return self.standing.is_carried or bool(self.client.open_requests)


def new_session(gateway: Gateway, name: str | None, tasks: RunningTasks) -> HttpSession:
    session = HttpSession(Client(gateway, is_alone=False, name=name, tasks=tasks), Outbox())
    session.client.peer = rpc.Peer(session.standing, session.client, gateway.limits.max_nesting)
    return session


class HttpSessions:
    def __init__(self, gateway: Gateway, tasks: RunningTasks) -> None:
        self._gateway = gateway
        self._tasks = tasks
        self._sessions: dict[str, HttpSession] = {}

    def open(self, name: str | None) -> HttpSession:
        """Many clients leave without a word, so at the limit the longest idle session makes room."""
        if len(self._sessions) >= (limit := self._gateway.limits.max_sessions):
            idle = [session for session in self._sessions.values() if not session.is_busy]
            if not idle:
                raise Refusal(
                    503, f"{limit} sessions are in use (limits.max_sessions).", {"retry-after": "5"}
                )
            self.close(min(idle, key=lambda session: session.last_used), "its session made room for another")
        session = new_session(self._gateway, name, self._tasks)
        self._sessions[session.id], session.client.session_id = session, session.id
        return session

    def find(self, session_id: str | None, name: str | None) -> HttpSession:
        if session_id is None:
            raise Refusal(400, "The Mcp-Session-Id header is missing. Send initialize first.")
        if (session := self._sessions.get(session_id)) is None or session.client.name != name:
            raise Refusal(404, "That session has ended, or is on another gateway. Send initialize again.")
        session.last_used = time.monotonic()
        return session

    def close(self, session: HttpSession, reason: str) -> None:
        del self._sessions[session.id]
        session.client.close(reason)
        session.standing.end()

    def clients(self) -> list[Client]:
        return [session.client for session in self._sessions.values()]

    async def keep_closing_idle(self) -> None:
        while True:
            await asyncio.sleep(min(60, self._gateway.limits.session_idle_sec / 2))
            self._close_idle()

    def has_busy(self, name: str) -> bool:
        return any(
            it.is_busy or it.client.has_work for it in self._sessions.values() if it.client.name == name
        )

    def close_those_of(self, name: str | None, reason: str) -> None:
        for session in [it for it in self._sessions.values() if it.client.name == name]:
            self.close(session, reason)

    def close_all(self, reason: str) -> None:
        for session in list(self._sessions.values()):
            self.close(session, reason)

    def _close_idle(self) -> None:
        now = time.monotonic()
        for session in list(self._sessions.values()):
            if session.is_busy:
                session.last_used = now
            elif now - session.last_used > self._gateway.limits.session_idle_sec:
                self.close(session, "its session was idle")
