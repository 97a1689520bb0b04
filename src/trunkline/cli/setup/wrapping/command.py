"""Wraps each entry where it stands, and says what it leaves alone."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click
from msgspec.structs import replace

from trunkline.cli.setup.editing.files import write_files
from trunkline.cli.setup.entry import absolute, own_command
from trunkline.cli.setup.first_wait import extend_first_wait
from trunkline.cli.setup.remembering import remember
from trunkline.cli.setup.wrapping.obstacles import why_left_alone
from trunkline.cli.setup.wrapping.places import ServerPlace, find_places
from trunkline.cli.setup.wrapping.starts import start_of
from trunkline.config.errors import ConfigError
from trunkline.config.folders import config_folder, state_folder
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.launch import Wrapped, set_words, words_of, wrap_in
from trunkline.config.hosts.moved import moved_file
from trunkline.config.hosts.permissions import HostSettings
from trunkline.config.hosts.tables import Table, table
from trunkline.config.secrets import secrets_written_in
from trunkline.config.siblings import Siblings
from trunkline.redaction import REDACTOR
from trunkline.text import inert

_LAUNCH_SEC = 3
_MOVES_OUR_IMPORTS = {"PYTHONPATH", "PYTHONHOME"}


def wrap_servers(host: Host, only: Path | None, *, writes: bool, is_lazy: bool) -> None:
    """Raises ConfigError."""
    places = [it for it in find_places(host, only) if it.servers]
    if not places:
        return _say(f"{host.title} has no servers in {only or host.default_file()}. Name a file with --file.")
    wrapped: list[tuple[ServerPlace, str, HostSettings]] = []
    for place in places:
        REDACTOR.add(secrets_written_in([*place.servers.values()]))
        settings = HostSettings(host, place.file.path, place.file.original)
        merged = _merged_servers(host, place)
        _say(place.title)
        for name, entry in place.servers.items():
            if wrap := wrap_in(entry):
                outcome = _repaired(host, place, entry, wrap)
            elif name in merged:
                outcome = "left alone, since Trunkline's merged entry starts it"
            elif reason := why_left_alone(host, name, entry, settings.layers()) or _why_not_shared(
                host, place, entry, only
            ):
                outcome = f"left alone, since {reason}"
            else:
                _wrap(host, place, name, is_lazy)
                wrapped.append((place, name, settings))
                outcome = "wrapped" if writes else "to be wrapped"
            _say(f"  {name}: {outcome}")
    for path in {place.file.path for place, *_ in wrapped if place.is_shared}:
        _say(f"If you commit {path}, everyone who uses it needs `trunkline` on their PATH.")
    files = list(dict.fromkeys(it.file for it in places))
    if wrapped and (note := extend_first_wait(host, files, sum(map(_wraps_in, places)))):
        _say(note)
    if not any(it.is_changed for it in files):
        return _say("There is nothing new to wrap.")
    if not writes:
        return _say("Nothing was changed. Run the same command with --write.")
    for line in write_files(host, files):
        _say(line)
    _fill_memory(host, wrapped)
    return _say(f"Restart {host.title}. `trunkline setup {host.name} --undo --write` takes this back.")


def _merged_servers(host: Host, place: ServerPlace) -> Table:
    """The originals that are switched off in their place. Other hosts' have left the file."""
    side = host.off_switch and moved_file(host, place.file.path, place.file.original)
    return table(Siblings().read(side), *host.servers_in(place.file.path)) if side else {}


def _why_not_shared(host: Host, place: ServerPlace, entry: Table, only: Path | None) -> str | None:
    if not place.is_shared:
        return None
    if not only:
        how = f"--file {shlex.quote(str(place.file.path))}"
        return f"whoever shares this file through git would need Trunkline. To wrap it, add {how}"
    if not shutil.which("trunkline"):
        return "a shared file cannot name a path of this machine, and `trunkline` is not on PATH"
    if names := (_MOVES_OUR_IMPORTS | {"PATH"}) & table(entry, host.env_key).keys():
        return f"a shared file cannot name a path of this machine, which its {min(names)} would call for"
    return None


def _wrap(host: Host, place: ServerPlace, name: str, is_lazy: bool) -> None:
    entry = place.servers[name]
    flags = ["--name", name, *(["--lazy"] if is_lazy else [])]
    set_words(entry, Wrapped(_launcher(host, place, entry), flags, words_of(entry)).words)
    if (folders := _our_folders(host)) and not place.is_shared:
        entry[host.env_key] = folders | table(entry, host.env_key)
    start = host.start
    if start.key and start.key != host.call.key and isinstance(entry.get(start.key), int | float):
        entry[start.key] += _LAUNCH_SEC * start.per_second


def _our_folders(host: Host) -> dict[str, str]:
    """The variables without which a wrap would miss the user's rules, and `trunkline calls` its calls."""
    if home := os.environ.get("TRUNKLINE_HOME"):
        return {"TRUNKLINE_HOME": absolute(home)}
    return {
        name: str(folder.parent)
        for name, folder, usual in (
            ("XDG_CONFIG_HOME", config_folder(), ".config"),
            ("XDG_STATE_HOME", state_folder(), ".local/state"),
        )
        if not host.environment.passes(name)
        and folder.parent == Path(os.environ.get(name, "")) != Path.home() / usual
    }


def _launcher(host: Host, place: ServerPlace, entry: Table) -> list[str]:
    if place.is_shared:
        return ["trunkline"]
    if "envFile" in entry or _MOVES_OUR_IMPORTS & table(entry, host.env_key).keys():
        return [sys.executable, "-E", "-P", "-m", "trunkline"]  # The server's packages must not replace ours.
    return own_command()


def _repaired(host: Host, place: ServerPlace, entry: Table, wrap: Wrapped) -> str:
    if place.is_shared or not os.path.isabs(wrap.launcher[0]) or os.path.exists(wrap.launcher[0]):
        return "wrapped already"
    set_words(entry, replace(wrap, launcher=_launcher(host, place, entry)).words)
    return "wrapped already, but Trunkline has moved, so its path changes"


def _wraps_in(place: ServerPlace) -> int:
    return sum(wrap_in(it) is not None for it in place.servers.values())


def _fill_memory(host: Host, wrapped: list[tuple[ServerPlace, str, HostSettings]]) -> None:
    starts = []
    for place, name, settings in wrapped:
        try:
            starts.append(start_of(host, place, name, settings))
        except ConfigError as reason:
            _say(f"{name} is not started now, since {str(reason).rstrip('.')}.")
    if not remember(host, starts):
        _say("A server that is not remembered is still wrapped. Its first start will wait for it.")


def _say(text: str) -> None:
    click.echo(inert(REDACTOR.text(text)))
