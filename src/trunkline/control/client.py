"""Asks the gateways that this user is running."""

import asyncio
import contextlib
from collections.abc import Iterable
from typing import Any

from trunkline.control import socket
from trunkline.events.record import Json
from trunkline.wire import codec
from trunkline.wire.posix.sockets import Streams, connect_if_ours

_STATUS_SEC = 5
_OTHER_SEC = 30
_LONGEST_ANSWER_BYTES = 2**26


class ControlError(Exception):
    pass


class _Gone(ControlError):
    pass


def pids() -> list[int]:
    """Some of them may have ended."""
    return [int(link.name) for link in socket.folder().glob("*") if link.name.isdecimal()]


async def statuses() -> list[Json]:
    """Oldest first. A gateway that does not answer has an `error`."""
    return oldest_first(await asyncio.gather(*map(status_of, pids())))


def oldest_first(found: Iterable[Json | None]) -> list[Json]:
    return sorted(filter(None, found), key=lambda it: (it.get("startedAt", ""), it["pid"]))


async def ask(pid: int, method: str, params: Json) -> Any:
    seconds = _STATUS_SEC if method == "status" else _OTHER_SEC
    try:
        async with asyncio.timeout(seconds):
            reader, writer = await _connect(pid)
            with contextlib.closing(writer):
                writer.write(
                    codec.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}) + b"\n"
                )
                response = codec.decode(await reader.readline(), 500)
    except TimeoutError:
        raise ControlError(f"The gateway {pid} did not answer within {seconds} s.") from None
    except (OSError, ValueError):
        raise _Gone(f"The gateway {pid} ended before it answered.") from None
    if "error" in response:
        raise ControlError(response["error"]["message"])
    return response["result"]


async def _connect(pid: int) -> Streams:
    link = socket.folder() / str(pid)
    try:
        if streams := await connect_if_ours(link, _LONGEST_ANSWER_BYTES):
            return streams
    except (FileNotFoundError, ConnectionRefusedError):
        link.unlink(missing_ok=True)
    raise _Gone(f"No gateway of yours is running as {pid}.")


async def status_of(pid: int) -> Json | None:
    """None if it has ended."""
    try:
        status: Json = await ask(pid, "status", {})
    except _Gone:
        return None
    except ControlError as error:
        return {"pid": pid, "error": str(error), "config": [], "servers": [], "sessions": []}
    return status
