"""`sessions list` and `sessions show`."""

import sys
import time

from trunkline.events.record import Json
from trunkline.interfaces.command_line import Flags, FrontRunner
from trunkline.interfaces.engine import Archived, EngineError
from trunkline.interfaces.errors import ConfigError
from trunkline.interfaces.front import Gateway
from trunkline.text import inert, one_line
from trunkline.wire import codec
from trunkline_openseek.engine.archive import OpenseekArchive
from trunkline_openseek.front.flags import check_session_id, take_place
from trunkline_openseek.log_file import LogFile, StorageError, log_path

_LABEL_CHARS = 60


def print_list(runner: FrontRunner, flags: Flags, *, as_json: bool) -> None:
    async def work(gateway: Gateway) -> None:
        workspace, root = take_place(flags)
        archive = OpenseekArchive(["--session-root", str(root)], {}, gateway.limits)
        try:
            found = await archive.sessions(workspace)
        except EngineError as error:
            raise ConfigError(str(error)) from None
        if as_json:
            _print_json(list(map(_as_json, found)))
            return
        for it in found:
            updated = time.strftime("%Y-%m-%d %H:%M", time.gmtime(it.updated))
            print(inert(f"{it.id}\t{updated}\t{one_line(it.title or '-', _LABEL_CHARS)}"), flush=True)

    runner.run(work, {"config_files": flags["config_files"]})


def _as_json(session: Archived) -> Json:
    updated_ms = None if session.updated is None else int(session.updated * 1000)
    return {"id": session.id, "title": session.title or "", "updated_at_ms": updated_ms}


def print_session(runner: FrontRunner, flags: Flags, session_id: str) -> None:
    async def work(_: Gateway) -> None:
        check_session_id(session_id)
        root = take_place(flags)[1]
        log = LogFile(log_path(root, session_id), session_id)
        try:
            records = list(log.load())
        except StorageError as error:
            raise ConfigError(str(error)) from None
        if not records:
            raise ConfigError(f"There is no session {session_id!r} in {root}.")
        _print_json({**log.header, "events": records})

    runner.run(work, {})


def _print_json(value: object) -> None:
    sys.stdout.buffer.write(codec.encode(value) + b"\n")
    sys.stdout.flush()
