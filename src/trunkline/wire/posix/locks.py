"""Named locks that the kernel releases, however their holder ends."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from trunkline.wire.posix.disk import open_private

_SWEEP_AFTER_SEC = 3600
_POLL_SEC = 0.02


class Lock:
    def __init__(self, path: Path, fd: int) -> None:
        self.fd = fd
        self._path: Path | None = path

    def is_in_place(self) -> bool:
        """Once its file has been removed, it keeps nobody out."""
        try:
            return self._path is not None and os.path.samestat(os.fstat(self.fd), self._path.stat())
        except OSError:
            return False

    def release(self) -> None:
        if self._path:
            if self.is_in_place():  # Or else the name may be another holder's by now.
                with contextlib.suppress(OSError):
                    self._path.unlink()
            os.close(self.fd)
            self._path = None


class Locks:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def take(self, name: str) -> Lock | None:
        """None if someone holds it."""
        path = self._path(name)
        while True:
            fd = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            if not _lock(fd, fcntl.LOCK_EX):
                os.close(fd)
                return None
            with contextlib.suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(fd), path.stat()):
                    return Lock(path, fd)
            os.close(fd)  # Its last holder removed the file as we opened it.

    def seize(self, name: str) -> Lock | None:
        """Take it from whoever holds it, by leaving them the old file."""
        self._path(name).unlink(missing_ok=True)
        return self.take(name)

    def is_held(self, name: str) -> bool:
        try:
            with self._path(name).open("rb") as file:
                return not _lock(file.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def sweep(self) -> None:
        """Remove the files that killed holders left."""
        for path in self.folder.glob("*"):
            with contextlib.suppress(OSError), path.open("rb") as file:
                status = os.fstat(file.fileno())
                is_old = status.st_mtime < time.time() - _SWEEP_AFTER_SEC
                if is_old and _lock(file.fileno(), fcntl.LOCK_EX) and os.path.samestat(status, path.stat()):
                    path.unlink()

    def _path(self, name: str) -> Path:
        kind = name.partition(":")[0]
        return self.folder / f"{kind}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:32]}"


@contextlib.contextmanager
def file_lock(path: Path, wait_sec: float) -> Iterator[None]:
    """Lock a file that stays in place. It blocks, so it belongs in a thread. Raises TimeoutError."""
    deadline = time.monotonic() + wait_sec
    with open_private(path, "a") as file:
        while not _lock(file.fileno(), fcntl.LOCK_EX):
            if time.monotonic() > deadline:
                raise TimeoutError(f"another process has held {path} for {wait_sec} s")
            time.sleep(_POLL_SEC)
        yield


def _lock(fd: int, mode: int) -> bool:
    try:
        fcntl.flock(fd, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
