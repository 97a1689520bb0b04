"""Where Trunkline keeps its own files. `TRUNKLINE_HOME` replaces both folders.

What they stored there is linked into the one folder. Nothing is moved, so dotfiles stay where they are kept.
"""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import platformdirs

log = logging.getLogger(__name__)

_FOLDERS_OF_FILES = ("tokens",)


@cache
def take_over(old: Path, new: Path, names: tuple[str, ...]) -> Path:
    """The folder to use: `new`, unless something in `old` would be lost by that."""
    missing = [it for it in names if (old / it).exists() and not _is_same(old / it, new / it)]
    if rivals := [it for it in missing if it not in _FOLDERS_OF_FILES and os.path.lexists(new / it)]:
        log.warning(
            "%s is in both %s and %s. This shell goes on with the first, and apps use the second. "
            "Move one of them away to share the other.",
            *(rivals[0], old, new),
        )
        return old
    try:
        for name in missing:
            new.mkdir(0o700, parents=True, exist_ok=True)
            is_merged = name in _FOLDERS_OF_FILES and (new / name).is_dir()
            for path in (old / name).iterdir() if is_merged else [old / name]:
                if not os.path.lexists(link := new / path.relative_to(old)):
                    link.symlink_to(path)
    except OSError as error:
        log.warning("%s stays in use, since %s cannot link to it: %s.", old, new, error.strerror)
        return old
    return new


def _is_same(one: Path, other: Path) -> bool:
    return other.exists() and one.samefile(other)


_USERS_FILES = ("config.json", "config.toml")

_kept: Path | None = None


def config_folder() -> Path:
    if home := _home():
        return home
    if sys.platform == "darwin":
        return _on_macos("XDG_CONFIG_HOME", (*_USERS_FILES, "keys.env"))
    return platformdirs.user_config_path("trunkline")


def users_files() -> list[Path]:
    return [config_folder() / name for name in _USERS_FILES]


def state_folder() -> Path:
    if home := _home():
        return home
    if sys.platform == "darwin":
        return _on_macos("XDG_STATE_HOME", ("store", "tokens"))
    return platformdirs.user_state_path("trunkline")


def application_support() -> Path:
    """On macOS, whatever `XDG_*` says: an app that is started from the Dock never sees those."""
    return Path.home() / "Library/Application Support"


def working_folder() -> Path:
    """Where the command was started. `Path.cwd()` fails once that folder is removed, and follows a rename."""
    return _kept or Path.cwd()


@contextmanager
def keep_working_folder() -> Iterator[None]:
    global _kept
    with suppress(OSError):
        _kept = Path.cwd()
    try:
        yield
    finally:
        _kept = None


def _on_macos(variable: str, names: tuple[str, ...]) -> Path:
    folder = application_support() / "trunkline"
    if not (xdg := os.environ.get(variable, "").strip()):
        return folder

    return take_over(Path(xdg, "trunkline").absolute(), folder, names)


def _home() -> Path | None:
    return Path(home) if (home := os.environ.get("TRUNKLINE_HOME")) else None
