"""Loads the config files, and follows edits to them.

What an edit breaks stays as it was, and the rest of it applies. Without a file, the readers are not imported.
"""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from trunkline.config.errors import ConfigError
from trunkline.config.folders import users_files, working_folder
from trunkline.config.model import Config, Documents
from trunkline.config.siblings import Siblings, Stamp, stamp_of
from trunkline.config.syntax import read_document
from trunkline.wire.posix.descriptors import Spares
from trunkline.wire.tasks import Tasks

log = logging.getLogger(__name__)

_POLL_SEC = 0.25
_NEED_RESTART = ("limits", "retention", "store", "audit")


def read_documents(paths: Sequence[Path]) -> Documents:
    """The user's own file, then `paths`, later files winning."""
    documents: Documents = {}
    for path in [*filter(Path.exists, users_files()), *paths]:
        documents.pop(path, None)  # One that is named twice takes its later place.
        documents[path] = read_document(path)
    return documents


def merge_documents(documents: Documents, siblings: Siblings | None = None) -> Config:
    config = Config(siblings=siblings or Siblings())
    for path, document in documents.items():
        from trunkline.config.files import merge_document

        merge_document(config, path, document)
    if any(it.servers for it in config.clients.values()):
        from trunkline.config.servers.of_clients import check_own_servers

        check_own_servers(config)
    return config


class LiveConfig:
    def __init__(
        self, paths: Sequence[Path], max_name_length: int | None, wrapped: str | None = None
    ) -> None:
        """`wrapped` is the name of a wrap's server, which is then the only one. Raises ConfigError."""
        self._wrapped = wrapped
        self.error: str | None = None
        """Why the files as they are now are not wholly in use."""
        self.apply: Callable[[Config], Awaitable[None]]
        """It is called again for each edit, even while an earlier call waits for a slow server."""
        self.on_read: Callable[[], None] = lambda: None
        """Called as soon as `config` is replaced, before anything is awaited."""
        self.warn: Callable[[str], None] = log.warning
        self._given = [path if path.is_absolute() else working_folder() / path for path in paths]
        self._max_name_length = max_name_length
        self._applying = Tasks()
        self._spares = Spares()
        self._siblings = Siblings()
        self._read_at = self._stamps()
        self._unreadable: list[Path] = []
        self._parsed = self._sound = read_documents(self._given)
        self._filled = {path for path, stamp in self._read_at.items() if stamp and stamp.size}
        self.config = self._with_flags(merge_documents(self._parsed, self._siblings))

    def paths(self) -> list[Path]:
        return [*filter(os.path.exists, users_files()), *self._given]

    async def follow(self) -> None:
        """Polls, since editors save by rename and through links. An edit counts once it has settled."""
        last = self._read_at
        self._spares.hold()
        try:
            while True:
                await asyncio.sleep(_POLL_SEC)
                read_at = self._siblings.read_at | self._read_at
                earlier, last = last, {path: stamp_of(path) for path in read_at}
                is_edited = any(earlier.get(it, read_at[it]) == last[it] != read_at[it] for it in last)
                if is_edited or any(map(_can_be_read, self._unreadable)):
                    self._take_up()
        finally:
            self._spares.release()

    async def reload(self) -> bool:
        """Whether anything changed. Raises ConfigError, once what is sound has been applied."""
        applying, error = self._take_up(), self.error
        if applying:
            await asyncio.wait([applying])
        if error:
            raise ConfigError(error)
        return applying is not None

    def close(self) -> None:
        self._applying.cancel()

    def _take_up(self) -> asyncio.Task[None] | None:
        stamps, old, old_error = self._stamps(), self.config, self.error
        with self._spares.lent():
            new, mistakes = self._load(stamps)
        error = mistakes[0] if mistakes else None
        self.config, self.error, self._read_at = new, error, stamps
        applying = None
        if new.settings() != old.settings():
            log.info("the config has changed")
            applying = self._applying.supervise("applying the config", lambda: self.apply(self.config))
        self.on_read()
        if error and error != old_error:
            self.warn(f"Part of the config cannot be used, so there the last good one stays in use. {error}")
        if stale := [key for key in _NEED_RESTART if getattr(new, key) != getattr(old, key)]:
            self.warn(f"A change to {' and '.join(stale)} takes effect when the gateway next starts.")
        return applying

    def _load(self, stamps: dict[Path, Stamp | None]) -> tuple[Config, list[str]]:
        from trunkline.config.salvage import keep_usable_servers, salvage

        mistakes = self._parse(stamps)
        self._siblings.read_afresh()
        try:
            new, self._sound = merge_documents(self._parsed, self._siblings), self._parsed
        except ConfigError as error:
            mistakes.append(str(error))
            try:
                new, self._sound = salvage(self._parsed, self._sound, self._siblings)
            except ConfigError:
                return self.config, mistakes
        mistakes += self._siblings.mistakes
        return self._with_flags(new), mistakes + keep_usable_servers(self.config, new, self._wrapped)

    def _parse(self, stamps: dict[Path, Stamp | None]) -> list[str]:
        """A file that cannot be parsed counts as it last was. Returns the reasons."""
        parsed: Documents = {}
        mistakes, self._unreadable = [], []
        for path, stamp in stamps.items():
            has_text = bool(stamp and stamp.size)
            try:
                # `generate > file` empties it first, and its rules must not lapse meanwhile.
                if path in self._filled and not has_text:
                    raise ConfigError(
                        f"{path} is now empty or gone. If that is meant, write {_nothing(path)}."
                    )
                if stamp or path in self._given:
                    parsed[path] = read_document(path)
                    self._filled |= {path} if has_text else set()
            except ConfigError as error:
                mistakes.append(str(error))
                if isinstance(error.__context__, OSError):
                    self._unreadable.append(path)
                if path in self._parsed:
                    parsed[path] = self._parsed[path]
        self._parsed = parsed
        return mistakes

    def _with_flags(self, config: Config) -> Config:
        config.max_name_length = self._max_name_length or config.max_name_length
        if self._wrapped in config.origins:
            from trunkline.config.servers.wrapped_entry import settings_for

            config.servers = {self._wrapped: settings_for(self._wrapped, config)}
        elif self._wrapped is not None:
            config.servers = {}
        return config

    def _stamps(self) -> dict[Path, Stamp | None]:
        """In the order of `read_documents`."""
        paths = dict.fromkeys(reversed([*users_files(), *self._given]))
        return {path: stamp_of(path) for path in reversed(paths)}


def _can_be_read(path: Path) -> bool:
    try:
        path.read_bytes()
    except OSError:
        return False
    return True


def _nothing(path: Path) -> str:
    return "a comment in it" if path.suffix.lower() == ".toml" else "{} in it"
