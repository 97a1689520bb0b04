"""Reads the files that a host keeps beside one that was named, and notes them so that edits are followed."""

from pathlib import Path
from typing import Any, NamedTuple

from trunkline.config.errors import ConfigError
from trunkline.config.syntax import read_document


class Stamp(NamedTuple):
    inode: int
    changed: int
    size: int


def stamp_of(path: Path) -> Stamp | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return Stamp(status.st_ino, status.st_ctime_ns, status.st_size)


class Siblings:
    def __init__(self) -> None:
        self.read_at: dict[Path, Stamp | None] = {}
        self.mistakes: list[str] = []
        self._is_running = False
        self._last_good: dict[Path, dict[str, Any]] = {}

    def read_afresh(self) -> None:
        """From now on, a file that cannot be parsed counts as it last was, and is among `mistakes`."""
        self.read_at, self.mistakes, self._is_running = {}, [], True

    def read(self, path: Path) -> dict[str, Any]:
        """Empty if there is no such file. Raises ConfigError, since it may hold restrictions."""
        if path not in self.read_at:
            stamp = self.read_at[path] = stamp_of(path)
            try:
                if stamp is None:
                    self._last_good.pop(path, None)
                elif stamp.size:  # A program that saves it may empty it first.
                    self._last_good[path] = read_document(path)
            except ConfigError as error:
                mistake = f"{error} It is read because it may restrict its host's servers."
                if not self._is_running:
                    raise ConfigError(mistake) from None
                self.mistakes.append(mistake)
        return self._last_good.get(path, {})

    def files_in(self, folder: Path, pattern: str) -> list[Path]:
        stamp = self.read_at.setdefault(folder, stamp_of(folder))
        return sorted(folder.glob(pattern)) if stamp else []
