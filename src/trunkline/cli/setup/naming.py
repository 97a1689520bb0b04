"""Which of an editor's entries is meant. It has one for each engine."""

import os
import shlex
from contextlib import suppress
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from trunkline.app import Options
from trunkline.cli.setup.earlier import EarlierEntry, earlier_entry
from trunkline.config.errors import ConfigError
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.tables import table
from trunkline.config.model import Config
from trunkline.config.servers.reading import SETUP_MARK
from trunkline.config.syntax import read_document

_ANY_PROGRAM = ("acp", "events")
"""The engines that only their command tells apart."""


def with_entry(host: Host, path: Path, name: str | None, typed: Options, *, may_add: bool) -> Host:
    """The host, with the name of the entry that the flags mean. Raises ConfigError."""
    if host.front != "acp":
        if name is not None:
            raise ConfigError(
                f"--name is for an editor's agents. {host.title} has one entry for all servers."
            )
        return host
    entries, usual = _entries(host, path), host.place_in(path)[-1]
    ours = {it: earlier_entry(replace(host, entry_name=it), path) for it in entries if _is_ours(entries[it])}
    if name is not None:
        if not (name.strip() and name.isprintable()):
            raise ConfigError(
                "--name is empty or holds a control character. Give a name to show in the editor."
            )
        if name in entries and name not in ours and name != usual:
            raise ConfigError(f"{name!r} in {path} is another program's entry. Give another --name.")
    elif same := [it for it, entry in ours.items() if _runs(entry, typed)]:
        name = usual if usual in same else same[0]
    elif typed.engine and may_add and usual in ours:
        name = _free_name(f"{usual} ({_label(typed)})", entries)
    elif not (typed.engine and may_add) and ours and usual not in ours:
        if len(ours) > 1:
            raise ConfigError(f"{path} has several entries. Give --name one of: {', '.join(ours)}.")
        [name] = ours
    return replace(host, entry_name=name)


def _entries(host: Host, path: Path) -> dict[str, object]:
    with suppress(ConfigError):  # It is reported when the file is written or checked.
        return dict(table(read_document(path), *host.place_in(path)[:-1]))
    return {}


def _is_ours(entry: object) -> bool:
    """Also one that was written by hand."""
    if not isinstance(entry, dict):
        return False
    args = entry.get("args")
    words = [entry.get("command"), *(args if isinstance(args, list) else ())]
    return SETUP_MARK in table(entry, "env") or any(os.path.basename(str(it)) == "trunkline" for it in words)


def _runs(entry: EarlierEntry, typed: Options) -> bool:
    if typed.engine != (entry.value("--engine") or Config().engine):
        return False
    if typed.engine not in _ANY_PROGRAM or not typed.engine_command:
        return True
    return _without_folders(typed.engine_command) == _without_folders(entry.value("--engine-command"))


def _without_folders(command: str | None) -> list[str]:
    """`setup` makes its paths absolute, and programs move."""
    with suppress(ValueError):
        return [os.path.basename(it) for it in shlex.split(command or "")]
    return []


def _label(typed: Options) -> str:
    words = _without_folders(typed.engine_command) if typed.engine in _ANY_PROGRAM else []
    return words[0] if words else str(typed.engine)


def _free_name(wanted: str, taken: dict[str, object]) -> str:
    names = (wanted if number == 1 else f"{wanted} {number}" for number in count(1))
    return next(it for it in names if it not in taken)
