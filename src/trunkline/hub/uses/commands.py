"""Matches simple commands against the patterns of `command` rules, and picks what an "always" covers."""

import os
import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from trunkline.hub.rules import GLOB
from trunkline.hub.uses.words import Command

LONGEST_SCOPE = 100

# Any other program is granted only with the very same arguments.
_WITH_ANY_ARGUMENTS = re.compile(
    r"cat|cd|diff|du|echo|eslint|file|grep|head|jest|ls|mkdir|mypy|pwd|pytest|stat|tail|tsc|vitest|wc|which"
)
_WITH_SUBCOMMANDS = re.compile(
    r"bun|cargo|dotnet|git|go|gradlew?|just|make|mvn|npm|pip3?|pnpm|ruff|swift|yarn"
)
_RUNS_A_SCRIPT = re.compile(r"(npm|pnpm|yarn|bun) run")
_WITH_TWO = re.compile(r"git (stash|remote|worktree)|(gh|docker|kubectl) .*")
_RUNS_ANYTHING = re.compile(r"exec|dlx|x|run|config|submodule|bisect|rebase|api")
_RUNS_A_TOOL = re.compile(r"python[\d.]* -m|(uv|poetry) run|(npm|pnpm) exec")
_NAME = re.compile(r"[a-z][\w:-]*")


def surely_matches(pattern: str, command: Command, *, restricts: bool) -> bool:
    """Whatever its unknown words turn out to be. A pattern that `restricts` goes by more spellings."""
    glob = _normalised(pattern)
    if restricts:
        return any(_matches(glob, text) for text in _spellings(command.words))
    program, wanted = command.words[0], glob.partition(" ")[0]
    # `ls*` is not meant for `lsx/run`, nor `scripts/*` for `scripts/../run`.
    is_elsewhere = ("/" in program and "/" not in wanted) or ".." in program.split("/")
    if is_elsewhere and wanted not in ("*", program):
        return False
    return (command.is_known or glob.endswith("*")) and _matches(glob, _text(command.words[: command.known]))


def may_match(pattern: str, command: Command) -> bool:
    if command.is_known:
        return False
    glob = _normalised(pattern)
    fixed = GLOB.split(glob, maxsplit=1)[0]
    return not command.known or any(
        f"{fixed} ".startswith(f"{text} ") or (fixed != glob and f"{text} ".startswith(fixed))
        for text in _spellings(command.words[: command.known])
    )


def prefix_of(command: Command) -> str | None:
    """Such as `git status *`, for a program whose first words say what it does."""
    words = command.words[: command.known]
    start = 2 if _RUNS_A_TOOL.fullmatch(" ".join(words[:2])) else 0
    name = os.path.basename(words[start]) if len(words) > start else ""
    if _WITH_ANY_ARGUMENTS.fullmatch(name):
        return f"{shlex.join(words[: start + 1])} *"
    two = " ".join([name, *words[start + 1 : start + 2]])
    is_double = _WITH_TWO.fullmatch(two) or _RUNS_A_SCRIPT.fullmatch(two)
    end = start + (3 if is_double else 2)
    if len(words) < end or not (is_double or _WITH_SUBCOMMANDS.fullmatch(name)):
        return None
    names = words[start + 1 : end]
    is_open_ended = any(map(_RUNS_ANYTHING.fullmatch, names)) and not _RUNS_A_SCRIPT.fullmatch(two)
    return f"{shlex.join(words[:end])} *" if all(map(_NAME.fullmatch, names)) and not is_open_ended else None


def _matches(glob: str, text: str) -> bool:
    """`ls *` covers a bare `ls` too."""
    return fnmatchcase(text, glob) or (glob.endswith(" *") and fnmatchcase(text, glob[:-2]))


@lru_cache(maxsize=1024)
def _normalised(pattern: str) -> str:
    return _text(shlex.split(pattern))


def _text(words: Iterable[str]) -> str:
    """A space within a word must not pass for one between two."""
    return " ".join(word.replace(" ", "\0") for word in words)


def _spellings(words: tuple[str, ...]) -> set[str]:
    name = os.path.basename(words[0])
    texts = {_text((program, *words[1:])) for program in (words[0], name, name.lower())}
    return texts | {it.replace("\0", " ") for it in texts}
