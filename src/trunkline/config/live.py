"""Follows edits to the config files. A broken edit changes nothing."""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from trunkline.config.folders import users_files
from trunkline.config.load import load_config
from trunkline.config.model import Config, ConfigError

log = logging.getLogger(__name__)

_POLL_SEC = 0.25
_NEED_RESTART = ("limits", "retention", "store")


class LiveConfig:
    def __init__(self, paths: Sequence[Path], max_name_length: int | None) -> None:
        """Raises ConfigError."""
        self.error: str | None = None
        """Why the files as they are now are not in use."""
        self.apply: Callable[[Config], Awaitable[None]]
        self.warn: Callable[[str], None] = log.warning
        self._given = paths
        self._max_name_length = max_name_length
        self._turn = asyncio.Lock()
        self._read_at = self._stamps()
        self.config = self._load()
        self._filled = self._files_with_text()

    def paths(self) -> list[Path]:
        return [*filter(os.path.exists, users_files()), *self._given]

    async def follow(self) -> None:
        """Polls, since editors save by rename and through links. An edit counts once it has settled."""
        last = self._read_at
        while True:
            await asyncio.sleep(_POLL_SEC)
            earlier, last = last, self._stamps()
            if earlier == last != self._read_at:
                with contextlib.suppress(ConfigError):
                    await self.reload()

    async def reload(self) -> bool:
        """Whether anything changed. Raises ConfigError."""
        async with self._turn:
            self._read_at, old = self._stamps(), self.config
            try:
                new = self._load()
                _check_nothing_broke(old, new)
                self._check_none_was_emptied()
            except ConfigError as error:
                if str(error) != self.error:
                    self.warn(f"The config was not reloaded, and the last good one stays in use. {error}")
                self.error = str(error)
                raise
            self.error = None
            if stale := [key for key in _NEED_RESTART if getattr(new, key) != getattr(old, key)]:
                self.warn(f"A change to {' and '.join(stale)} takes effect when the gateway next starts.")
            self.config = new
            if changed := _comparable(new) != _comparable(old):
                log.info("the config has changed")
                await self.apply(new)
            return changed

    def _load(self) -> Config:
        config = load_config(self._given)
        config.max_name_length = self._max_name_length or config.max_name_length
        return config

    def _files_with_text(self) -> set[Path]:
        return {path for path in [*users_files(), *self._given] if (stamp := _stamp(path)) and stamp.size}

    def _check_none_was_emptied(self) -> None:
        """`generate > file` empties it first, and its rules must not lapse meanwhile."""
        filled = self._files_with_text()
        if emptied := self._filled - filled:
            raise ConfigError(f"{min(emptied)} is now empty or gone. If that is meant, restart the gateway.")
        self._filled = filled

    def _stamps(self) -> list[object]:
        return list(map(_stamp, [*users_files(), *self._given]))


class _Stamp(NamedTuple):
    inode: int
    changed: int
    size: int


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return _Stamp(status.st_ino, status.st_mtime_ns, status.st_size)


def _comparable(config: Config) -> object:
    return replace(config, engines={}), repr(config.engines)  # Errors are never equal.


def _check_nothing_broke(old: Config, new: Config) -> None:
    from trunkline.config.entries import BrokenServer, ServerConfig

    for name, entry in new.servers.items():
        if isinstance(entry, BrokenServer) and isinstance(old.servers.get(name), ServerConfig):
            raise ConfigError(entry.reason)
