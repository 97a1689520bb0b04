"""Puts files back as a checkpoint has them. Nothing is replaced unless another checkpoint holds its bytes."""

import asyncio
import contextlib
import io
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path

from trunkline.store.checkpoints.repository import Change, Facts, Repository, Version, blob_id
from trunkline.store.checkpoints.survey import LARGEST_FILE_BYTES, folders_of
from trunkline.wire.posix import disk

CHANGED_SINCE = "it has changed since"
_BATCH_BYTES = 64 * 1024**2


class _InTheWay(Exception):
    pass


async def restore(repository: Repository, changes: list[Change], facts: Facts) -> dict[str, str]:
    """Turn each `old` into its `new`. Returns the paths that were left alone, each with the reason."""
    sizes = await repository.sizes(_blobs(changes))
    # Removals come first, since a file may take the place of a folder.
    batches = list(_batches(sorted(changes, key=lambda it: it.new is not None), sizes))
    for batch in batches:  # Damage is found before anything is touched, even if it would only stop a redo.
        await repository.contents(_blobs(batch))
    left: dict[str, str] = {}
    for batch in batches:
        contents = await repository.contents({it.new.blob for it in batch if it.new})
        left |= await asyncio.to_thread(_apply_all, repository.project, batch, contents, facts)
    return left


def _blobs(changes: list[Change]) -> set[str]:
    return {version.blob for it in changes for version in (it.old, it.new) if version}


def _batches(changes: list[Change], sizes: dict[str, int]) -> Iterator[list[Change]]:
    start = total = 0
    for end, change in enumerate(changes, 1):
        total += sum(sizes[blob] for blob in _blobs([change]))
        if total > _BATCH_BYTES or end == len(changes):
            yield changes[start:end]
            start, total = end, 0


def _apply_all(
    project: Path, changes: list[Change], contents: dict[str, bytes], facts: Facts
) -> dict[str, str]:
    left = {}
    for change in changes:
        try:
            _apply(project, change, contents, facts)
        except _InTheWay:
            left[change.path] = CHANGED_SINCE
        except OSError as error:
            left[change.path] = f"it could not be written ({error.strerror})"
    return left


def _apply(project: Path, change: Change, contents: dict[str, bytes], facts: Facts) -> None:
    target, folders = project / change.path, list(folders_of(change.path))
    for folder in folders:
        if change.new and not change.old and not os.path.lexists(project / folder):
            (project / folder).mkdir(0o700)
            (project / folder).chmod(facts.of_folder(folder) | 0o700)
        elif not stat.S_ISDIR(_mode(project / folder)):  # A link could lead anywhere.
            raise _InTheWay
    if change.new is None:
        _require(target, change.old)
        target.unlink()
        with contextlib.suppress(OSError):  # Like git, it leaves no empty folder behind.
            for folder in reversed(folders):
                (project / folder).rmdir()
        return
    draft = target.with_name(f".trunkline-{secrets.token_hex(8)}")
    try:
        _write(draft, contents[change.new.blob], change.new.permissions, target)
        if change.old is None and stat.S_ISDIR(_mode(target)):
            with contextlib.suppress(OSError):
                target.rmdir()
        _require(target, change.old)  # Last, so that the time in which a save could be lost is shortest.
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def _write(draft: Path, content: bytes, permissions: int | None, target: Path) -> None:
    if permissions is None:
        draft.symlink_to(os.fsdecode(content))
        return
    with io.BufferedWriter(disk.open_private(draft, "x")) as file:
        file.write(content)
    disk.copy_owner(target if stat.S_ISREG(_mode(target)) else target.parent, draft)
    draft.chmod(permissions)


def _require(path: Path, expected: Version | None) -> None:
    mode = _mode(path)
    if stat.S_ISLNK(mode):
        found = Version(blob_id(os.readlink(os.fsencode(path))), None)
    elif stat.S_ISREG(mode) and path.stat().st_size <= LARGEST_FILE_BYTES:
        found = Version(blob_id(path.read_bytes()), stat.S_IMODE(mode))
    elif mode:
        raise _InTheWay
    else:
        found = None
    if found != expected:
        raise _InTheWay


def _mode(path: Path) -> int:
    try:
        return path.lstat().st_mode
    except FileNotFoundError:
        return 0
