"""The entry that a host's file has already, so that running `setup` again loses nothing of it."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from trunkline.config.errors import ConfigError
from trunkline.config.hosts.host import Host
from trunkline.config.syntax import read_document

_OURS = ("--engine", "--engine-command", "--config", "--max-name-length")
_REFERENCE = re.compile(r"\$\{|\{(env|file):")


class EarlierEntry(Struct):
    flags: dict[str, list[str]] = field(default_factory=dict)
    """The values of the flags that `setup` takes too."""
    other_words: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)

    def value(self, flag: str) -> str | None:
        return self.flags.get(flag, [None])[-1]

    def engine_command(self) -> str | None:
        """If its program has moved, it is looked for on PATH again."""
        command = self.value("--engine-command")
        with suppress(ValueError):
            program, *arguments = shlex.split(command or "")
            if os.path.isabs(program) and not os.path.exists(program):
                return shlex.join([os.path.basename(program), *arguments])
        return command

    def lending_variables(self) -> AbstractContextManager[None]:
        """The config may refer to variables that only the entry has."""
        lent = {name: it for name, it in self.env.items() if not _REFERENCE.search(it)}
        return changed_environment({name: it for name, it in lent.items() if name not in os.environ})


@contextmanager
def changed_environment(changes: Mapping[str, str | None]) -> Iterator[None]:
    """None removes a variable."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            with suppress(ValueError, OSError):  # No program can be given such a variable.
                os.environ.pop(name, None) if value is None else os.environ.update({name: value})

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


def earlier_entry(host: Host, path: Path) -> EarlierEntry:
    """Empty if there is none. A file that cannot be read is reported when it is written."""
    entry: Any = None
    with suppress(ConfigError):
        entry = read_document(path)
    for key in host.place_in(path):
        entry = entry.get(key) if isinstance(entry, dict) else None
    found = EarlierEntry()
    if not isinstance(entry, dict):
        return found
    if isinstance(env := entry.get(host.env_key), dict):
        found.env = {name: value for name, value in env.items() if isinstance(value, str)}
    if (
        isinstance(args := entry.get("command" if host.command_is_list else "args"), list)
        and host.front in args
    ):
        words = map(str, args[args.index(host.front) + 1 :])
        for word in words:
            flag, equals, value = word.partition("=")
            if flag not in _OURS:
                found.other_words.append(word)
            elif values := [value] if equals else list(islice(words, 1)):
                found.flags.setdefault(flag, []).extend(values)
    return found
