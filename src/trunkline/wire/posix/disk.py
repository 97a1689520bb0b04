"""Files that only their owner can read, and writes that survive a power cut."""

import contextlib
import fcntl
import os
import stat
from io import BufferedWriter, FileIO
from pathlib import Path
from typing import Literal


def open_private(path: Path, mode: Literal["a", "x"]) -> FileIO:
    """To append to, or as a new file. It has no buffer, and is private from its first moment."""
    return FileIO(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))


class AppendedFile:
    """Appending keeps the lines of several processes whole, and follows a truncation. A pipe never blocks."""

    def __init__(self, path: Path) -> None:
        self._fd = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NONBLOCK, 0o600)
        self.status = os.fstat(self._fd)

    def make_private(self) -> None:
        if stat.S_ISREG(self.status.st_mode) and self.status.st_mode & 0o077:
            os.fchmod(self._fd, self.status.st_mode & 0o700)

    def write(self, data: bytes) -> int:
        return os.write(self._fd, data)

    def close(self) -> None:
        os.close(self._fd)


def copy_owner(source: Path, target: Path) -> None:
    with contextlib.suppress(PermissionError):  # Only root can give a file away.
        os.chown(target, source.stat().st_uid, source.stat().st_gid)


def sync(fd: int) -> None:
    """On macOS, `fsync` leaves the data in the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with contextlib.suppress(OSError):  # Not every file system has it.
            fcntl.fcntl(fd, full_sync)
            return
    os.fsync(fd)


def replace(draft: Path | str, target: Path) -> None:
    """Put a synced draft in the target's place. The new name is in the folder, so that is synced too."""
    os.replace(draft, target)
    with contextlib.suppress(OSError):  # Not every file system can.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            sync(folder)
        finally:
            os.close(folder)


def write_whole(path: Path, data: bytes, *, is_synced: bool = False) -> None:
    """A private file, of which a reader sees the old content or the new, and never a part."""
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        with BufferedWriter(open_private(draft, "x")) as file:  # It raises if only a part fits.
            file.write(data)
            file.flush()
            if is_synced:
                sync(file.fileno())
        (replace if is_synced else os.replace)(draft, path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
