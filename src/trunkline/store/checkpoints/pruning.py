"""Removes the checkpoints of sessions that are gone, and the oldest others while they take too much room."""

import asyncio
import contextlib
import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from trunkline.store.checkpoints.git import CheckpointError
from trunkline.store.checkpoints.records import SessionRecord, name_of, record_files
from trunkline.store.checkpoints.repository import Repository, lock_name
from trunkline.wire.posix.locks import Locks

log = logging.getLogger(__name__)

_ALWAYS_KEPT_SEC = 24 * 3600


async def prune(root: Path, locks: Locks, session_ids: Callable[[], Iterable[str]]) -> None:
    """Remove what only sessions that are gone needed."""
    found = {folder: list(record_files(folder)) for folder in root.absolute().glob("*")}
    names = set(map(name_of, session_ids())) if found else set()  # Second, as a session precedes its record.
    for folder, files in found.items():
        if (gone := [it for it in files if it.name not in names]) or not files:
            await _remove(folder, gone, locks)


async def fit(root: Path, locks: Locks, max_bytes: int, open_ids: Callable[[], Iterable[str]]) -> None:
    """Sessions that are open, or were used within a day, keep theirs."""
    folders = root.absolute().glob("*")
    used = {it: _last_use(it) for folder in folders for it in record_files(folder)}
    old = sorted((it for it in used if used[it] < time.time() - _ALWAYS_KEPT_SEC), key=used.__getitem__)
    while old and await asyncio.to_thread(_size, root) > max_bytes:
        count = len(old) // 4 + 1  # Several at once, since each removal packs a whole project again.
        batch, old, spared = old[:count], old[count:], set(map(name_of, open_ids()))
        batch = [it for it in batch if it.name not in spared]
        for folder in dict.fromkeys(it.parent.parent for it in batch):
            if await _remove(folder, [it for it in batch if folder in it.parents], locks):
                log.warning("old checkpoints in %s were removed, to keep within retention.max_bytes", folder)


async def _remove(folder: Path, gone: list[Path], locks: Locks) -> bool:
    """A project that is in use waits for the next time."""
    try:
        if lock := locks.take(lock_name(folder)):
            try:
                await _prune_project(folder, gone, lock.fd)
            finally:
                lock.release()
            return True
    except (CheckpointError, OSError) as error:
        log.warning("the checkpoints in %s were not pruned: %s", folder, error)
    return False


async def _prune_project(folder: Path, gone: list[Path], lock_fd: int) -> None:
    records = [SessionRecord.read(it) for it in record_files(folder) if it not in gone]
    if not records:
        shutil.rmtree(folder)
        return
    kept = {it for record in filter(None, records) for it in record.checkpoints()}
    if (folder / "git").exists():
        await Repository(folder, folder, lock_fd).keep_only(kept)
    for path in gone:
        path.unlink(missing_ok=True)


def _last_use(record: Path) -> float:
    try:
        return record.stat().st_mtime
    except OSError:  # Another gateway has just removed it.
        return time.time()


def _size(root: Path) -> int:
    total = 0
    for folder, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(f"{folder}/{name}").st_size
    return total
