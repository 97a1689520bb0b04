"""The control API's methods. The only file that knows jsonrpcserver, which is slow to import."""

import contextlib
import logging
import os
import warnings
from collections.abc import Awaitable, Callable
from functools import wraps
from itertools import islice
from typing import Any

from pydantic import ValidationError, validate_call
from pydantic.types import PositiveInt, StrictBool

from trunkline import __version__
from trunkline.app import Gateway
from trunkline.config.entries import BrokenServer
from trunkline.config.errors import ConfigError
from trunkline.config.folders import working_folder
from trunkline.events.failure import Delivered
from trunkline.events.record import Json
from trunkline.events.validated import describe
from trunkline.hub.servers.server import Server
from trunkline.interfaces.errors import StoreError
from trunkline.redaction import REDACTOR
from trunkline.store import decisions
from trunkline.store.ledger import Ledger, Query, Result
from trunkline.wire import codec, rpc
from trunkline.wire.codec import timestamp
from trunkline.wire.tasks import failing_tasks

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import jsonrpcserver

log = logging.getLogger(__name__)

_METHODS = ("status", "calls", "held", "approve", "settle", "restart", "reload")
_REFUSED = -32000
_MOST_CALLS = 1000
_DEEPEST = 20


async def answer(gateway: Gateway, request: bytes) -> bytes:
    """Empty for a notification."""
    methods = _Methods(gateway)
    named = {name: _guarded(getattr(methods, name)) for name in _METHODS}
    response = await jsonrpcserver.async_dispatch(
        request.decode(errors="replace"),
        named,
        deserializer=lambda text: codec.decode(text.encode(), _DEEPEST),
        serializer=codec.to_text,
    )
    return response.encode()


def _guarded(method: Callable[..., Awaitable[Any]]) -> Any:
    """jsonrpcserver would send an exception's text, which may hold anything, to the caller."""

    @wraps(method)
    async def guarded(*by_place: Any, **by_name: Any) -> Any:
        try:
            return jsonrpcserver.Success(await validate_call(method)(*by_place, **by_name))
        except ValidationError as error:
            return jsonrpcserver.Error(rpc.INVALID_PARAMS, f"Bad params: {describe(error)}")
        except (ConfigError, StoreError, decisions.DecisionRefused) as error:
            return jsonrpcserver.Error(_REFUSED, REDACTOR.text(str(error)))
        except Exception:
            log.exception("the control method %s failed", method.__name__)
            return jsonrpcserver.Error(rpc.INTERNAL_ERROR, "Trunkline failed. Its log has the cause.")

    return guarded


_MOST_PROBLEMS = 20


class _Methods:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def status(self) -> Json:
        gateway = self._gateway
        status = {
            "pid": os.getpid(),
            "front": gateway.front,
            "version": __version__,
            "cwd": str(working_folder()),
            "startedAt": timestamp(gateway.started),
            "engine": next((it.choice.kind for it in gateway.sessions.values()), gateway.options.engine),
            "url": gateway.url,
            "config": [str(path) for path in gateway.live.paths()],
            "configError": gateway.live.error and REDACTOR.text(gateway.live.error),
            "failingTasks": {name: REDACTOR.text(it) for name, it in failing_tasks().items()} or None,
            "servers": self._servers(),
            "sessions": [
                {"sessionId": it.id, "cwd": str(it.cwd), "running": not it.is_idle}
                | ({"title": title} if (title := it.settings.info().title) else {})
                for it in gateway.sessions.values()
            ],
        }
        return {key: value for key, value in status.items() if value is not None}

    async def calls(
        self,
        session: str | None = None,
        server: str | None = None,
        tool: str | None = None,
        verdict: Delivered | None = None,
        limit: PositiveInt = 50,
        only: decisions.Kind | None = None,
    ) -> list[Json]:
        query, most = Query(session, server, tool, verdict), min(limit, _MOST_CALLS)
        found = await self._on_ledger(lambda ledger: [*islice(decisions.select(ledger, query, only), most)])
        return [call.to_wire() for call in found]

    async def held(self) -> list[Json]:
        return [it.to_wire() for it in await self._on_ledger(lambda ledger: ledger.held())]

    async def approve(self, call: str) -> Json:
        return (await self._on_ledger(lambda ledger: decisions.approve(ledger, call))).to_wire()

    async def settle(self, call: str, ran: StrictBool | None, note: str = "") -> Json:
        return (await self._on_ledger(lambda ledger: decisions.settle(ledger, call, ran, note))).to_wire()

    async def restart(self, server: str) -> Json:
        """With its entry and its env file as they are now. A copy that they replace is cut off too."""
        live, old = self._gateway.live, self._copies(server)
        with contextlib.suppress(ConfigError):  # A mistake elsewhere must not hold up this server.
            await live.reload()
        new = self._copies(server)
        for copy in old:
            if copy in new or copy.calls:
                copy.restart()
        entry = live.config.servers.get(server)
        if isinstance(entry, BrokenServer) and not new:
            raise ConfigError(f"The server {server[:100]!r} cannot be started: {entry.reason}")
        if not (new or (old and entry)):
            raise ConfigError(f"This gateway runs no server named {server[:100]!r}.")
        mistake = {"configError": REDACTOR.text(live.error)} if live.error else {}
        return {"restarted": len(new or old)} | mistake

    async def reload(self) -> Json:
        return {"changed": await self._gateway.live.reload()}

    async def _on_ledger(self, work: Callable[[Ledger], Result]) -> Result:
        return await self._gateway.store.ledger.without_blocking(work)

    def _copies(self, name: str) -> set[Server]:
        services = self._gateway.services
        held = {it.server for hub in services.open_hubs for it in hub.members if it.name == name}
        kept = {it for it in services.servers if it.target.name == name and it.outlives_sessions}
        return held | {it for it in kept if it.has_room}

    def _servers(self) -> list[Json]:
        """One line for each process, however many hubs share it."""
        lines: dict[object, Json] = {}
        for hub in self._gateway.services.open_hubs:
            servers = {member.name: member.server for member in hub.members}
            held = {member.name: hub.holds.problems(member) for member in hub.members}
            for name, report in hub.reports.items():
                server = servers.get(name)
                lines[name, server] = REDACTOR.value(report).to_wire() | {
                    "tools": len(server.listing.tools) if server else 0,
                    "starts": server.starts if server else 0,
                    "callsInFlight": len(server.calls) if server else 0,
                }
                problems = [
                    *held.get(name, ()),
                    *(server.problems if server and not server.target.host else ()),
                ]
                if problems:
                    lines[name, server]["problems"] = list(map(REDACTOR.text, problems[:_MOST_PROBLEMS]))
                if server and server.target.client:
                    lines[name, server]["client"] = server.target.client
        return sorted(lines.values(), key=lambda line: line["server"])
