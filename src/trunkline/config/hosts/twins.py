"""Finds the servers that a host starts although a gateway of its own starts them too."""

from collections.abc import Iterator
from pathlib import Path

from trunkline.config.folders import working_folder
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.moved import is_on
from trunkline.config.hosts.originals import are_launched_alike, entries_in
from trunkline.config.hosts.permissions import HostSettings, Origin
from trunkline.config.hosts.recognition import host_by_place
from trunkline.config.model import Config


def running_twice(host: Host, path: Path, config: Config) -> Iterator[tuple[str, Path]]:
    """Each with the host's file that has it. `path` holds our entry. Raises ConfigError."""
    others = [host.default_file(), *(working_folder() / it for it in host.project_files)]
    for file in dict.fromkeys([path, *(others if host_by_place(path) is host else ())]):
        document = config.siblings.read(file)
        for name, entry in entries_in(host, file, document).items():
            is_served = name in config.servers or any(
                are_launched_alike(entry, config.origins[it].entry) for it in config.servers
            )
            origin = Origin(file, host, entry)
            if is_served and is_on(entry) and not HostSettings(host, file, document).is_off(name, origin):
                yield name, file
