"""`trunkline setup HOST --undo`."""

import os
from collections.abc import Iterator
from pathlib import Path

from trunkline.cli.setup.editing import records
from trunkline.cli.setup.editing.files import (
    SettingsFile,
    changed_places,
    check_replaceable,
    moved_file_of,
    parse,
    restore,
    without_our_edits,
)
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.moved import moved_file


def undo(host: Host, only: Path | None, writes: bool) -> Iterator[str]:
    """Says what it does. Raises ConfigError, before it writes any file if it can."""
    found = records.records_of(host)
    if only:
        found = [it for it in found if os.path.realpath(it.path) == os.path.realpath(only)]
    if not found:
        where = f" in {only}" if only else ""
        yield f"Nothing to undo: no setup of {host.title}{where} is on record. Remove other entries by hand."
        return
    plans = [(file := SettingsFile(it.path), without_our_edits(host, it, file), it) for it in found]
    emptied = {moved_file_of(host, it) for it in found if it.path.exists()}
    # An entry that is not on record stays, and so must the servers that were moved for it.
    emptied -= {moved_file(host, file.path, parse(file.path, data)) for file, data, _ in plans if data}
    # A file of moved servers goes last, once they are back in the host's.
    plans = [it for it in plans if it[0].path not in emptied]
    plans += [(SettingsFile(it.path), None, it) for it in records.records_of(host) if it.path in emptied]
    for file, data, _ in plans if writes else ():
        if data != file.data:
            check_replaceable(file)
    for file, data, record in plans:
        backup = restore(host, file, data) if writes else None
        if data == file.data:
            yield f"{file.path} has nothing left of the setup."
        elif data is None:
            yield f"{'Removed' if writes else 'Would remove'} {file.path}, which the setup created."
        else:
            how = "" if data == record.before else " (later edits are kept)"
            yield f"{'Restored' if writes else 'Would restore'} these keys of {file.path}{how}:"
            yield from (f"  {place}" for place in changed_places(file, data))
            if backup and file.data != record.after:
                yield f"Its last version is in {backup}."
    yield f"Restart {host.title}." if writes else "Nothing was changed. Run the same command with --write."
