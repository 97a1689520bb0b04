"""The control API's methods. The only file that knows jsonrpcserver, which is slow to import."""

import logging
import os
import warnings
from collections.abc import Awaitable, Callable
from functools import wraps
from itertools import islice
from typing import Any

from pydantic import ValidationError, validate_call
from pydantic.types import PositiveInt

from trunkline import __version__
from trunkline.app import Gateway
from trunkline.config.model import ConfigError
from trunkline.events.failure import Delivered
from trunkline.events.record import Json, describe
from trunkline.store.database import timestamp
from trunkline.store.errors import StoreError
from trunkline.store.ledger import Query
from trunkline.store.redaction import REDACTOR
from trunkline.wire import codec, rpc

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
    import jsonrpcserver

log = logging.getLogger(__name__)

_REFUSED = -32000
_MOST_CALLS = 1000
_DEEPEST = 20


async def answer(gateway: Gateway, request: bytes) -> bytes:
    """Empty for a notification."""
    methods = _Methods(gateway)
    named = {
        it.__name__: _guarded(it) for it in (methods.status, methods.calls, methods.restart, methods.reload)
    }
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
        except (ConfigError, StoreError) as error:
            return jsonrpcserver.Error(_REFUSED, REDACTOR.text(str(error)))
        except Exception:
            log.exception("the control method %s failed", method.__name__)
            return jsonrpcserver.Error(rpc.INTERNAL_ERROR, "Trunkline failed. Its log has the cause.")

    return guarded


class _Methods:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    async def status(self) -> Json:
        gateway = self._gateway
        status = {
            "pid": os.getpid(),
            "front": gateway.front,
            "version": __version__,
            "cwd": os.getcwd(),
            "startedAt": timestamp(gateway.started),
            "engine": next((it.engine for it in gateway.sessions.values()), gateway.options.engine),
            "url": gateway.url,
            "config": [str(path.absolute()) for path in gateway.live.paths()],
            "configError": gateway.live.error and REDACTOR.text(gateway.live.error),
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
    ) -> list[Json]:
        found = self._gateway.store.ledger.calls(Query(session, server, tool, verdict))
        return [call.to_wire() for call in islice(found, min(limit, _MOST_CALLS))]

    async def restart(self, server: str) -> Json:
        copies = {it.server for hub in self._gateway.open_hubs for it in hub.members if it.name == server}
        if not copies:
            raise ConfigError(f"This gateway runs no server named {server[:100]!r}.")
        for copy in copies:
            copy.restart()
        return {"restarted": len(copies)}

    async def reload(self) -> Json:
        return {"changed": await self._gateway.live.reload()}

    def _servers(self) -> list[Json]:
        """One line for each process, however many hubs share it."""
        lines: dict[object, Json] = {}
        for hub in self._gateway.open_hubs:
            servers = {member.name: member.server for member in hub.members}
            for name, report in hub.reports.items():
                server = servers.get(name)
                lines[name, server] = REDACTOR.value(report).to_wire() | {
                    "tools": len(server.listing.tools) if server else 0,
                    "starts": server.starts if server else 0,
                    "callsInFlight": len(server.calls) if server else 0,
                }
        return sorted(lines.values(), key=lambda line: line["server"])
