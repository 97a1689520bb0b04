"""The words that an entry starts its server with, however its host spells them, and the wrap among them."""

import os
from typing import Any

from msgspec import Struct

from trunkline.config.hosts.tables import Table


class Wrapped(Struct, frozen=True):
    launcher: list[str]
    """The words that start Trunkline."""
    flags: list[str]
    server: list[str]

    @property
    def words(self) -> list[str]:
        return [*self.launcher, "wrap", *self.flags, "--", *self.server]

    @property
    def name(self) -> str | None:
        return self.flags[self.flags.index("--name") + 1] if "--name" in self.flags[:-1] else None


def words_of(entry: Any) -> list[str]:
    """Empty if the entry has no command, or one that is not made of text."""
    if not isinstance(entry, dict):
        return []
    words, key = _place(entry)
    command, args = words.get(key), words.get("args") or []
    found: list[Any]
    found = command if isinstance(command, list) else [command, *args] if isinstance(args, list) else []
    return found if all(isinstance(it, str) for it in found) and any(found[:1]) else []


def set_words(entry: Table, words: list[str], *, keeps_empty_args: bool = True) -> None:
    place, key = _place(entry)
    if isinstance(place[key], list):
        place[key] = words
        return
    place[key], place["args"] = words[0], words[1:]
    if not (words[1:] or keeps_empty_args):
        del place["args"]


def has_args(entry: Table) -> bool:
    return "args" in _place(entry)[0]


def _place(entry: Table) -> tuple[Table, str]:
    """Zed's older entries have a table in `command`."""
    return (entry["command"], "path") if isinstance(entry.get("command"), dict) else (entry, "command")


def our_words(words: list[str]) -> list[str]:
    """What follows Trunkline's own name, if these words start it: directly, by `python -m` or by `uvx`."""
    for index, word in enumerate(words[:-1]):
        is_ours = os.path.basename(word).partition("@")[0] == "trunkline"
        if is_ours and words[index + 1] in ("wrap", "mcp", "connect"):
            return words[index + 1 :]
    return []


def wrap_in(entry: Any) -> Wrapped | None:
    ours = our_words(words := words_of(entry))
    if ours[:1] != ["wrap"] or "--" not in ours[:-1]:
        return None
    return Wrapped(words[: -len(ours)], ours[1 : ours.index("--")], ours[ours.index("--") + 1 :])


def url_of(entry: Any) -> str | None:
    return url if isinstance(entry, dict) and isinstance(url := entry.get("url"), str) else None
