"""Turns the paths in an engine's tool calls into absolute locations and diffs."""

import os
from pathlib import Path

from trunkline.events.parts import Diff, Location

_LARGEST_DIFFED_BYTES = 1024 * 1024


class Workspace:
    def __init__(self, root: Path) -> None:
        self._root = root

    def absolute(self, path: str) -> str:
        return os.path.normpath(self._root / path)

    def location(self, path: str, line: object = None) -> Location:
        return Location(
            path=self.absolute(path), line=line if type(line) is int and 0 < line < 2**32 else None
        )

    def edit(self, path: str, old_text: str, new_text: str) -> Diff:
        return Diff(path=self.absolute(path), old_text=old_text, new_text=new_text)

    def overwrite(self, path: str, content: str) -> Diff:
        """No engine reports what a file held, so it is read here, if the write has not happened yet."""
        file = Path(self.absolute(path))
        try:
            readable = file.is_file() and file.stat().st_size <= _LARGEST_DIFFED_BYTES
            old_text = file.read_bytes().decode() if readable else None
        except (OSError, ValueError):
            old_text = None
        return Diff(path=str(file), old_text=None if old_text == content else old_text, new_text=content)
