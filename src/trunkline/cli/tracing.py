"""`--trace FILE`: every boundary's messages, redacted, one JSON object a line."""

import logging
import os
import time
from io import FileIO
from pathlib import Path
from typing import Any

from trunkline.config.errors import ConfigError
from trunkline.config.secrets import secrets_in, secrets_written_in
from trunkline.redaction import MARK, REDACTOR
from trunkline.wire import codec
from trunkline.wire.codec import timestamp
from trunkline.wire.posix.disk import open_private
from trunkline.wire.trace import Direction

log = logging.getLogger(__name__)

_DEEPEST = 240
_FRAGMENTS = ("delta", "text", "content", "data")
_HARMLESS_CHARS = 5


class TraceFile:
    def __init__(self, path: Path) -> None:
        """It is appended to, so that the gateways of several windows can share one."""
        try:
            self._file: FileIO | None = open_private(path, "a")
        except OSError as error:
            raise ConfigError(f"--trace {path}: {error.strerror}.") from None
        self._beginnings: dict[tuple[object, ...], str] = {}
        """For each flow of fragments, an ending that may be the start of a secret."""

    def record(self, boundary: str, direction: Direction, lines: bytes) -> None:
        for line in filter(bytes.strip, lines.split(b"\n")):
            entry = {
                "time": timestamp(time.time()),
                "pid": os.getpid(),
                "boundary": boundary,
                "direction": direction,
            }
            try:
                message = codec.decode(line, _DEEPEST)
            except codec.Malformed:
                entry["text"] = line.decode(errors="replace")
            else:
                _learn_secrets(message)
                self._mask_fragments(message, (boundary, direction))
                entry["message"] = message
            self._write(REDACTOR.encode(entry) + b"\n")

    def _mask_fragments(self, part: Any, flow: tuple[object, ...]) -> None:
        """A secret that is streamed is whole in no message."""
        for key, value in part.items() if isinstance(part, dict) else ():
            if key in _FRAGMENTS and isinstance(value, str):
                begun = self._beginnings.pop((*flow, key), "")
                safe, rest = REDACTOR.text_so_far(begun + value)
                if rest:
                    self._beginnings[*flow, key] = rest
                if len(rest) > _HARMLESS_CHARS or not (safe + rest).startswith(begun):
                    part[key] = MARK
            else:
                self._mask_fragments(value, (*flow, key))

    def _write(self, data: bytes) -> None:
        try:
            if self._file is not None:
                self._file.write(data)
        except OSError as error:
            self._file = None
            log.error("the trace has stopped: %s", error.strerror)


def _learn_secrets(message: Any) -> None:
    """An editor's servers come in a message, before the gateway has read their secrets."""
    match message:
        case {"params": {"mcpServers": list(servers)}}:
            REDACTOR.add(secrets_written_in(servers))
            for entries in (
                it.get(key) for it in servers if isinstance(it, dict) for key in ("env", "headers")
            ):
                for entry in entries if isinstance(entries, list) else ():
                    match entry:
                        case {"name": str(name), "value": str(value)}:
                            REDACTOR.add(secrets_in({name: value}))
