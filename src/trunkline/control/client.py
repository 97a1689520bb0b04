"""Asks the gateways that this user is running."""

import asyncio
import contextlib
import os
from typing import Any

from trunkline.control import doors
from trunkline.events.record import Json
from trunkline.wire import codec

_STATUS_SEC = 5
_OTHER_SEC = 30
_LONGEST_ANSWER_BYTES = 2**26


class ControlError(Exception):
    pass


class _Gone(ControlError):
    pass


async def statuses() -> list[Json]:
    """Oldest first. A gateway that does not answer has an `error`."""
    pids = [int(link.name) for link in doors.folder().glob("*") if link.name.isdecimal()]
    found = filter(None, await asyncio.gather(*map(_status, pids)))
    return sorted(found, key=lambda it: (it.get("startedAt", ""), it["pid"]))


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


async def _connect(pid: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    link = doors.folder() / str(pid)
    try:
        # The folder of a killed gateway is removed, and anyone could then make one of that name.
        if link.stat().st_uid == os.getuid():
            return await asyncio.open_unix_connection(link.readlink(), limit=_LONGEST_ANSWER_BYTES)
    except (FileNotFoundError, ConnectionRefusedError):
        link.unlink(missing_ok=True)
    raise _Gone(f"No gateway of yours is running as {pid}.")


async def _status(pid: int) -> Json | None:
    try:
        status: Json = await ask(pid, "status", {})
    except _Gone:
        return None
    except ControlError as error:
        return {"pid": pid, "error": str(error), "config": [], "servers": [], "sessions": []}
    return status
