"""Finds a host's server entries, and knows who else reads each one."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec import Struct

from trunkline.cli.setup.editing.files import SettingsFile
from trunkline.config.errors import ConfigError
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.permissions import server_files
from trunkline.config.hosts.recognition import plugin_servers, project_of
from trunkline.config.hosts.tables import Table, table
from trunkline.config.syntax import read_document


class ServerPlace(Struct, frozen=True):
    """A table of servers."""

    file: SettingsFile
    servers: Table
    """Part of the file's `settings`."""
    project: Path | None = None
    """The one project that they serve."""
    is_projects_file: bool = False
    is_shared: bool = False
    """Git tracks the file, or would."""

    @property
    def title(self) -> str:
        is_inner = self.project and not self.is_projects_file
        return f"{self.file.path}, for {self.project}" if is_inner else str(self.file.path)


def find_places(host: Host, only: Path | None) -> Iterator[ServerPlace]:
    """The user's and this project's, unless one file is named. Raises ConfigError."""
    if only and not only.exists():
        raise ConfigError(f"There is no file {only}. Check the path given to --file.")
    by_target: dict[str, Path] = {}
    for path in [only] if only else filter(Path.exists, server_files(host, Path.cwd())):
        by_target.setdefault(os.path.realpath(path), path)
    for path in by_target.values():
        file, project = SettingsFile(path), project_of(path)
        servers = table(file.settings, *host.servers_in(path)) or plugin_servers(path, file.settings)
        yield ServerPlace(
            file, servers, project, project is not None, project is not None and _is_shared(path)
        )
        for folder, settings in _projects(file.settings) if host is known.CLAUDE_CODE else ():
            yield ServerPlace(file, table(settings, host.table), folder)


def namesakes(host: Host, name: str) -> Iterator[tuple[Path, Any]]:
    """The entries of that name in the user's file, in this project's, and in those of all that it lists."""
    projects = [Path.cwd(), *(folder for folder, _ in _projects(_read(host.default_file())))]
    for path in dict.fromkeys(it for folder in projects for it in server_files(host, folder)):
        if entry := table(_read(path), *host.servers_in(path), name):
            yield path, entry


def _projects(settings: Table) -> list[tuple[Path, Any]]:
    return [(Path(folder), it) for folder, it in table(settings, "projects").items() if folder.isprintable()]


def _read(path: Path) -> Table:
    with suppress(ConfigError):  # The host cannot read it either.
        return read_document(path)
    return {}


def _is_shared(path: Path) -> bool:
    real = Path(os.path.realpath(path))
    if not any((folder / ".git").exists() for folder in real.parents):
        return False
    if not (git := shutil.which("git")):
        return True
    # A repository's own config may name a program to run as its monitor.
    ask = [git, "-c", "core.fsmonitor=false", "check-ignore", "--quiet", "--", str(real)]
    return subprocess.run(ask, cwd=real.parent, capture_output=True, check=False).returncode != 0
