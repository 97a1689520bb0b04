"""Turns the paths in an engine's tool calls into absolute locations and diffs."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from trunkline.events.parts import Diff, Location

_LARGEST_DIFFED_BYTES = 1024 * 1024


class Workspace:
    def __init__(self, root: Path, *, is_live: bool = True) -> None:
        """Today's files say nothing about a stored session, so without `is_live` none is read."""
        self._root = root
        self._is_live = is_live

    def absolute(self, path: str) -> str:
        return os.path.normpath(self._root / path)

    def location(self, path: str, line: object = None) -> Location:
        return Location(
            path=self.absolute(path), line=line if type(line) is int and 0 < line < 2**32 else None
        )

    def edit(self, path: str, old_text: str, new_text: str) -> Diff:
        line = _line_of(self.absolute(path), old_text, new_text) if self._is_live else None
        return Diff(path=self.absolute(path), old_text=old_text, new_text=new_text, line=line)

    def overwrite(self, path: str, old_text: str | None, new_text: str) -> Diff:
        """`old_text` is None if it is unknown."""
        if old_text is None:
            return Diff(path=self.absolute(path), new_text=new_text, old_text_unknown=True)
        return Diff(path=self.absolute(path), old_text=old_text, new_text=new_text, overwrites=True)

    def creation(self, path: str, text: str) -> Diff:
        return Diff(path=self.absolute(path), new_text=text)

    def write(self, path: str, content: str) -> Diff:
        """From what the file holds now, so the write must not have begun."""
        if not self._is_live:
            return self.overwrite(path, None, content)
        try:
            text = read_text(self.absolute(path), version_of(os.stat(self.absolute(path))))
        except FileNotFoundError:
            return self.creation(path, content)
        except (OSError, ValueError):
            text = None
        return self.overwrite(path, text, content)


def _line_of(path: str, old_text: str, new_text: str) -> int | None:
    """The edit may have been made already, so the line is known only if neither text is anywhere else."""
    try:
        text = read_text(path, version_of(os.stat(path))) or ""
    except (OSError, ValueError):
        return None
    places = {find(it) for it in (old_text, new_text) for find in (text.find, text.rfind)} - {-1}
    lines = {text.count("\n", 0, place) + 1 for place in places}
    return lines.pop() if text and len(lines) == 1 else None


def version_of(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def read_text(path: str, version: tuple[int, ...]) -> str | None:
    """None unless it is a text file of moderate size, and still that version once it has been read."""
    with suppress(OSError, ValueError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= _LARGEST_DIFFED_BYTES:
            with open(path, "rb") as file:
                text = file.read(status.st_size).decode()
                return text if version_of(os.fstat(file.fileno())) == version else None
    return None
