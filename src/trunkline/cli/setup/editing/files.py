"""Saves changed settings in a host's file, and takes them back.

Each value that differs is spliced into the text, which is encoded as the file was. That text replaces the
file in one step, and only if it reads back as exactly the settings that were wanted.
"""

import os
import shutil
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from trunkline.cli.setup.editing import jsonc, records, toml
from trunkline.cli.setup.editing.records import SetupRecord
from trunkline.cli.setup.editing.reverting import ABSENT, differences, reverted
from trunkline.config.errors import ConfigError
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.moved import moved_file, put_back
from trunkline.config.hosts.tables import Table
from trunkline.config.syntax import decode, parse_json, read_document
from trunkline.wire.posix import disk

_BY_HAND = "Run without --write, and make the change by hand."
_BOM = "\ufeff"


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def with_value(path: Path, text: str, keys: Sequence[str], value: Any) -> str:
    """`text` is in the syntax of the file at `path`."""
    return (toml.set_value if is_toml(path) else jsonc.set_value)(text, keys, value)


class SettingsFile:
    """Change `settings`, and give the file to `write_files`. Raises ConfigError, as all here do."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with _naming(path):
            self.data = path.read_bytes() if path.exists() else None
        self.original: Table = {} if self.data is None else read_document(path)
        self.settings = deepcopy(self.original)

    @property
    def is_changed(self) -> bool:
        return self.settings != self.original

    def merge(self, keys: Sequence[str], values: Table) -> None:
        """Sets these in the table at `keys`, at every depth, and keeps what else it has."""
        self._merge(self.settings, jsonc.nested(keys, values), ())

    def _merge(self, table: Table, values: Table, outer: tuple[str, ...]) -> None:
        for key, value in values.items():
            place, present = (*outer, key), table.get(key)
            if isinstance(value, dict) and isinstance(present, dict):
                self._merge(present, value, place)
            elif isinstance(value, dict) and present:
                raise ConfigError(
                    f"{self.path}: {'.'.join(place)} is not a table of settings. Correct or remove it."
                )
            else:
                table[key] = deepcopy(value)


def write_files(host: Host, files: Sequence[SettingsFile]) -> Iterator[str]:
    """Says what it does with each file that is changed. None is written unless all can be."""
    plans = []
    for file in (it for it in files if it.is_changed):
        earlier = records.record_of(host, file.path)
        before = without_our_edits(host, earlier, file) if earlier else file.data
        moved: Table = {}
        if side := moved_file(host, file.path, file.settings):
            moved = (next((it for it in files if it.path == side), None) or SettingsFile(side)).settings
        plans.append((file, SetupRecord(file.path, before, _edited(file, file.settings), moved), earlier))
        check_replaceable(file)
    for file, record, earlier in plans:
        with _naming(file.path):
            backup = None if file.data is None else records.back_up(host, file.path, file.data)
            records.keep(host, record)  # First, so that no edit is ever without its record.
            try:
                _replace(file, record.after)
            except (OSError, ConfigError):
                records.keep(host, earlier) if earlier else records.forget(host, file.path)
                raise
        yield f"Updated {file.path}. Its last version is in {backup}." if backup else f"Created {file.path}."


def moved_file_of(host: Host, record: SetupRecord) -> Path | None:
    return moved_file(host, record.path, parse(record.path, record.after))


def without_our_edits(host: Host, record: SetupRecord, file: SettingsFile) -> bytes | None:
    """None for no file. An edit to a server that we moved out counts as an edit of this file."""
    if file.data is None:
        return None
    side = moved_file_of(host, record)
    moved = read_document(side) if side and side.exists() else record.moved
    if (file.data, moved) == (record.after, record.moved):
        return record.before
    before, after = (parse(file.path, it or b"") for it in (record.before, record.after))
    after, now = (
        put_back(host, file.path, after, record.moved),
        put_back(host, file.path, file.original, moved),
    )
    return _edited(file, reverted(before, after, now))


def restore(host: Host, file: SettingsFile, data: bytes | None) -> Path | None:
    """Puts what `without_our_edits` gave in the file's place. Returns the backup, if it changed the file."""
    backup = None
    with _naming(file.path):
        if file.data is not None and data != file.data:
            backup = records.back_up(host, file.path, file.data)
            _replace(file, data)
        records.forget(host, file.path)
    return backup


def changed_places(file: SettingsFile, data: bytes | None) -> list[str]:
    """Only keys, since a value may be a secret."""
    return [".".join(keys) for keys, *_ in differences(file.original, parse(file.path, data or b""))]


def _edited(file: SettingsFile, wanted: Table) -> bytes:
    syntax = toml if is_toml(file.path) else jsonc
    text, codec = decode(file.path, file.data or b"")
    with suppress(ValueError, RecursionError):
        for keys, old, new in differences(file.original, wanted):
            text = (
                syntax.remove_value(text, keys) if new is ABSENT else syntax.set_value(text, keys, new, old)
            )
        data = _encode(text, codec, file.data or b"")
        # In TOML, a table without a header of its own goes with its last key.
        if all((a, b) == ({}, ABSENT) for _, a, b in differences(wanted, parse(file.path, data))):
            return data
    raise ConfigError(f"{file.path} cannot be edited without changing other settings. {_BY_HAND}")


def parse(path: Path, data: bytes) -> Table:
    settings: Table = (tomllib.loads if is_toml(path) else parse_json)(decode(path, data)[0])
    return settings


def _encode(text: str, codec: str, like: bytes) -> bytes:
    """Python's codecs with a byte-order mark write this machine's order, which may not be the file's."""
    if codec not in ("utf-16", "utf-32"):
        return text.encode(codec)
    is_big_endian = like.startswith(_BOM.encode(f"{codec}-be"))
    return (_BOM + text).encode(f"{codec}-be" if is_big_endian else f"{codec}-le")


def check_replaceable(file: SettingsFile) -> None:
    with _naming(file.path):
        target = Path(os.path.realpath(file.path))
        if file.data is not None and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
            raise ConfigError(f"{file.path} is read-only. {_BY_HAND}")
        if (target.read_bytes() if target.exists() else None) != file.data:
            raise ConfigError(f"{file.path} was changed by another program meanwhile. Run this again.")


def _replace(file: SettingsFile, data: bytes | None) -> None:
    target = Path(os.path.realpath(file.path))  # A link stays a link.
    if data is None:
        check_replaceable(file)
        target.unlink()
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".trunkline-", dir=target.parent) as folder:
        records.create_private(draft := Path(folder, target.name), data)
        if file.data is not None:
            disk.copy_owner(target, draft)
            shutil.copymode(target, draft)
        check_replaceable(file)
        disk.replace(draft, target)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{error.filename or path}: {error.strerror}. {_BY_HAND}") from None
