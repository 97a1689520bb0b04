"""Replaces a file in one step, so that a host never reads half of it, and keeps what it held."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trunkline.config.model import ConfigError

_BY_HAND = "Run without --write, and add the entry by hand."


def replace_file(
    path: Path, before: bytes | None, after: bytes, is_right: Callable[[Path], bool]
) -> Path | None:
    """`is_right` judges a draft. Returns the backup, if there was a file."""
    target = Path(os.path.realpath(path))  # A link stays a link.
    if before is not None and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise ConfigError(f"{path} is read-only. {_BY_HAND}")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".trunkline-", dir=target.parent) as folder:
        draft = Path(folder, path.name)
        _create(draft, after, like=None if before is None else target)
        if not is_right(draft):
            raise ConfigError(f"{path} cannot be edited without changing other settings. {_BY_HAND}")
        if (target.read_bytes() if target.exists() else None) != before:
            raise ConfigError(f"{path} was changed by another program meanwhile. Run this again.")
        backup = None
        if before is not None:
            _create(backup := _unused_backup(path), before, like=target)
        draft.replace(target)
    return backup


def _unused_backup(path: Path) -> Path:
    names = (f"{path.name}.bak{number or ''}" for number in itertools.count())
    return next(backup for name in names if not os.path.lexists(backup := path.with_name(name)))


def _create(path: Path, data: bytes, like: Path | None) -> None:
    path.touch(0o600, exist_ok=False)  # Such files hold keys.
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if like:
        with suppress(PermissionError):
            os.chown(path, like.stat().st_uid, like.stat().st_gid)
        shutil.copymode(like, path)
