"""Private folders for sockets and other passing files, removed even if the gateway is killed.

They are in the temp folder, which anyone may clean, and where anyone may then take a name that we had.
"""

import asyncio
import contextlib
import logging
import os
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from trunkline.wire.posix.process import start_watcher

log = logging.getLogger(__name__)

_LONGEST_PARENT_BYTES = 55  # A Unix socket's whole path must fit about 100.
_REMOVE_IF_OURS = '[ -O "$1" ] && [ ! -L "$1" ] && rm -rf -- "$1"'
_TOUCH_EVERY_SEC = 3600


class Scratch:
    def __init__(self) -> None:
        self._path, self._watcher = _new_folder()
        self._is_closed = False

    def path(self) -> Path:
        """Makes the folder again if it has gone: in its place, unless someone else has taken that."""
        if not (self._is_closed or _is_private(self._path)):
            try:
                self._path.mkdir(0o700)
            except OSError:
                old_watcher, (self._path, self._watcher) = self._watcher, _new_folder()
                with old_watcher:
                    old_watcher.kill()
            log.warning("The gateway's temp folder was removed or replaced. It now uses %s.", self._path)
        return self._path

    @contextlib.contextmanager
    def subfolder(self) -> Iterator[Callable[[], Path]]:
        """Yields a function like `path`."""
        name = Path(tempfile.mkdtemp(prefix="", dir=self.path())).name

        def path() -> Path:
            (folder := self.path() / name).mkdir(0o700, exist_ok=True)
            return folder

        try:
            yield path
        finally:
            if _is_private(self._path):
                shutil.rmtree(self._path / name, ignore_errors=True)

    async def keep_fresh(self) -> None:
        """The systems' own cleaners remove what has not been touched for some days."""
        while True:
            await asyncio.sleep(_TOUCH_EVERY_SEC)
            for path in [folder := self.path(), *folder.rglob("*")]:
                with contextlib.suppress(OSError):
                    os.utime(path, follow_symlinks=False)

    def close(self) -> None:
        self._is_closed = True
        self._watcher.communicate()


def _new_folder() -> tuple[Path, subprocess.Popen[bytes]]:
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_PARENT_BYTES or not os.path.isdir(parent):
        parent = "/tmp"
    folder = tempfile.mkdtemp(prefix="trunkline-", dir=parent)
    try:
        return Path(folder), start_watcher(_REMOVE_IF_OURS, folder)
    except OSError:
        os.rmdir(folder)
        raise


def _is_private(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid() and not status.st_mode & 0o077
