"""Allows for Trunkline's launch in a host's short wait for its servers."""

import os

from trunkline.cli.setup.editing.files import SettingsFile
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.recognition import host_of, project_of
from trunkline.config.hosts.tables import table
from trunkline.config.hosts.waits import FIRST_WAITS

_LEAST_SEC, _MOST_SEC = 10, 30
_SEC_PER_LAUNCH = 3  # Wraps and their servers all start at once, and share the processors.


def extend_first_wait(host: Host, files: list[SettingsFile], launches: int) -> str | None:
    """Says what it changed. Adds the file that has the setting to `files`, unless it is among them."""
    if not (wait := FIRST_WAITS.get(host.name)):
        return None
    file = next((it for it in files if os.path.realpath(it.path) == os.path.realpath(wait.file())), None)
    if file is None and wait.file() == host.default_file():  # --file may name another user-wide file.
        file = next(
            (it for it in files if host_of(it.path, it.original) is host and not project_of(it.path)), None
        )
    if file is None:
        files.append(file := SettingsFile(wait.file()))
    seconds = min(max(launches * _SEC_PER_LAUNCH, _LEAST_SEC), _MOST_SEC)
    present = str(table(file.settings, *wait.table).get(wait.key, 1))
    if not (present.isdecimal() and 0 < int(present) < seconds * 1000):  # Zero has a meaning of its own.
        return None
    file.merge(wait.table, {wait.key: wait.kind(seconds * 1000)})
    return f"{wait.key} lets {host.title} wait up to {seconds} s for its servers, to allow for our launch."
