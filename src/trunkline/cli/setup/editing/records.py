"""What `setup` found in each file and what it left there, for `--undo`.

Hosts' files hold keys, and a project's folder gets committed. So every copy is in Trunkline's private folder.
"""

import hashlib
import json
import os
from pathlib import Path

from msgspec import Struct

from trunkline.config.errors import ConfigError
from trunkline.config.folders import state_folder
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.tables import Table, table
from trunkline.wire.posix import disk

_BYTES = "latin-1"  # Any bytes come back from it as they were.


class SetupRecord(Struct, frozen=True):
    path: Path
    before: bytes | None
    """The file without any of our edits. None if we created it."""
    after: bytes
    moved: Table
    """What the file of its moved servers held at that time."""


def record_of(host: Host, path: Path) -> SetupRecord | None:
    stored = _place(host, path, "json")
    return _read(stored) if stored.exists() else None


def records_of(host: Host) -> list[SetupRecord]:
    return sorted(map(_read, _folder(host).glob("*.json")), key=lambda it: it.path)


def keep(host: Host, record: SetupRecord) -> None:
    before = None if record.before is None else record.before.decode(_BYTES)
    fields = {"path": str(record.path), "before": before, "after": record.after.decode(_BYTES)}
    _write(_place(host, record.path, "json"), json.dumps(fields | {"moved": record.moved}).encode())


def forget(host: Host, path: Path) -> None:
    _place(host, path, "json").unlink(missing_ok=True)


def back_up(host: Host, path: Path, data: bytes) -> Path:
    _write(backup := _place(host, path, "bak"), data)
    return backup


def _folder(host: Host) -> Path:
    return state_folder() / "setups" / host.name


def _place(host: Host, path: Path, suffix: str) -> Path:
    real = Path(os.path.realpath(path))
    digest = hashlib.sha256(os.fsencode(real)).hexdigest()[:12]
    return _folder(host) / f"{digest}-{real.name[:60]}.{suffix}"


def _read(stored: Path) -> SetupRecord:
    try:
        fields = json.loads(stored.read_bytes())
        before = None if fields["before"] is None else fields["before"].encode(_BYTES)
        return SetupRecord(
            Path(fields["path"]), before, fields["after"].encode(_BYTES), table(fields, "moved")
        )
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise ConfigError(f"{stored}, the record of an earlier setup, cannot be read. Remove it.") from None


def _write(target: Path, data: bytes) -> None:
    for folder in reversed(target.parents[:3]):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    disk.write_whole(target, data, is_synced=True)


def create_private(path: Path, data: bytes) -> None:
    path.touch(0o600, exist_ok=False)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        disk.sync(file.fileno())
