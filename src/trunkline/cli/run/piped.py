"""The text that is piped to `trunkline run`.

A program may hand us a pipe that it never writes to or closes, and no test tells that from a slow producer.
So the first byte is awaited only briefly, the user is told, and `--stdin` waits for as long as it takes.
"""

import codecs
import os

import click

from trunkline.config.errors import ConfigError
from trunkline.wire.posix import stdio

_PATIENCE_SEC = 3
_MOST_MIB = 8
_CHUNK_BYTES = 65536
_CURE = "Give --stdin to wait for a slow command"


class PipedText:
    def __init__(self) -> None:
        self._was_silent = False

    def read(self, *, waits: bool) -> str:
        """Raises ConfigError. A terminal is read only if it `waits`."""
        if os.isatty(0) and not waits:
            return ""
        chunk = stdio.read_input(_CHUNK_BYTES, None if waits else _PATIENCE_SEC)
        if chunk is None:
            self._was_silent = True
            _say(
                f"nothing came on stdin within {_PATIENCE_SEC} s, so the prompt goes without it. "
                f"{_CURE}, or </dev/null not to wait."
            )
            return ""
        data, is_told = bytearray(), waits
        while chunk != b"":
            if chunk is None:
                _say("waiting for the rest of stdin.")
                is_told = True
            data += chunk or b""
            if len(data) > _MOST_MIB * 1024 * 1024:
                raise ConfigError(
                    f"stdin has more than {_MOST_MIB} MiB. Name the file in the prompt instead."
                )
            chunk = stdio.read_input(_CHUNK_BYTES, None if is_told else _PATIENCE_SEC)
        if data:
            stdio.return_to_terminal()  # For questions.
        return _decoded(bytes(data))

    def warn_if_late(self) -> None:
        if self._was_silent and stdio.read_input(1, 0):
            _say(f"text came on stdin too late, and the model did not see it. {_CURE}.")


def _decoded(data: bytes) -> str:
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_wide else "utf-8-sig", "backslashreplace")
    if "\0" in text:
        raise ConfigError("stdin is not text, since it has a NUL byte. Name the file in the prompt instead.")
    return text if text.strip() else ""


def _say(text: str) -> None:
    click.secho(f"trunkline: {text}", fg="yellow", err=True)
