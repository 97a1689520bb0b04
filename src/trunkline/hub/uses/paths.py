"""Where a path really leads, which patterns cover it, and which files are protected from unasked edits."""

import os
import re
import stat
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from msgspec import Struct
from wcmatch import glob

from trunkline.config.folders import config_folder, state_folder, users_files
from trunkline.config.hosts.known import HOSTS

_MOST_LINKS = 40  # Linux's own limit.
_LONGEST = 4096
_DEEPEST = 128
_MAGIC = re.compile(r"[*?\[{\\]")
_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX
# Each can name a command that git, a host or an engine will run.
_SETTINGS = {".git", ".claude", ".idea", ".symphony", ".openseek", ".agents"} | {
    PurePath(file).parts[0] for host in HOSTS for file in host.project_files
}


class Place(Struct, frozen=True):
    """A path that an engine named."""

    real: frozenset[PurePath]
    """What it opens. There are two if it matters whether `..` is taken before links are followed."""
    spellings: frozenset[PurePath]
    """As written, after each link on the way, and as `real`."""

    def is_inside(self, folder: PurePath) -> bool:
        return all(folder in it.parents for it in self.real)

    @property
    def has_other_names(self) -> bool:
        """Whether it is a file with hard links, which could be anywhere."""
        return any(it.st_nlink > 1 and stat.S_ISREG(it.st_mode) for it in _statuses(self.real))

    @property
    def is_folder(self) -> bool:
        return any(stat.S_ISDIR(it.st_mode) for it in _statuses(self.real))


class PathPattern:
    def __init__(self, written: str, project: PurePath) -> None:
        parts, self._project = PurePath(written).parts, project
        fixed = next((at for at, part in enumerate(parts) if _MAGIC.search(part)), len(parts))
        base = Path.home().resolve() if parts[:1] == ("~",) else project
        self.start = PurePath(os.path.normpath(base.joinpath(*parts[parts[:1] == ("~",) : fixed])))
        """What comes before its first wildcard."""
        self._rest = "/".join(parts[fixed:]) or ("**" if written.endswith("/") else "")

    def holds(self, place: Place) -> bool:
        """For an `allow`: wherever the path leads, it matches."""
        return all(_is_match(it, self.start, self._rest) for it in place.real)

    def holds_all_of(self, folder: PurePath) -> bool:
        return self._rest == "**" and folder.is_relative_to(self.start)

    def touches(self, place: Place) -> bool:
        """For a restriction: a spelling of the path matches, or one of a folder above it."""
        rest = _as_on_disk(self._rest)
        return any(
            _is_match(it, start, rest, as_folder=True)
            for start in self._starts()
            for path in place.spellings
            for it in (PurePath(_as_on_disk(path)), *PurePath(_as_on_disk(path)).parents)
        )

    def may_be_below(self, folder: Place) -> bool:
        return any(
            start.is_relative_to(it) or (self._rest and PurePath(it).is_relative_to(start))
            for start in self._starts()
            for it in map(_as_on_disk, folder.spellings)
        )

    def _starts(self) -> set[PurePath]:
        """If `secrets` is a link, `secrets/**` means the folder behind it too."""
        place = place_of(self.start, self._project)
        return {PurePath(_as_on_disk(it)) for it in (place.spellings if place else [self.start])}


def _is_match(path: PurePath, start: PurePath, rest: str, *, as_folder: bool = False) -> bool:
    if path == start or not path.is_relative_to(start):
        return path == start and rest in ("", "**")
    # With a slash, `*/keys/**` covers such a folder itself.
    name = f"{path.relative_to(start)}{'/' if as_folder else ''}"
    return bool(rest) and glob.globmatch(name, rest, flags=_FLAGS)


def _as_on_disk(name: str | PurePath) -> str:
    """A Mac takes `.ENV` for `.env`, and either way to write an accent."""
    return unicodedata.normalize("NFC", str(name).casefold()) if sys.platform == "darwin" else str(name)


def place_of(written: str | PurePath, project: PurePath) -> Place | None:
    """None if it is not named, or leads nowhere."""
    if not written or len(str(written)) > _LONGEST or str(written).count("/") > _DEEPEST:
        return None
    path = os.path.join(project, written)
    try:
        routes = [list(_follow(it)) for it in {path, os.path.normpath(path)}]
    except (OSError, ValueError):
        return None
    return Place(frozenset(it[-1] for it in routes), frozenset(it for route in routes for it in route))


def is_protected(
    place: Place, project: PurePath, config_files: Iterable[Path], *, or_above: bool = False
) -> bool:
    """Whether an edit there could change what is allowed, or what runs unasked.

    `or_above` counts the folders above such files, since moving one moves them.
    """
    for path in place.spellings:
        below = path.relative_to(project) if path.is_relative_to(project) else path
        if not _SETTINGS.isdisjoint(part.casefold() for part in below.parts):
            return True
    files = [*config_files, *(it.default_file() for it in HOSTS), *(project / it for it in _SETTINGS)]
    files += [project / file for host in HOSTS for file in host.project_files]
    # A project may lie in one of our folders, and is not settings for that.
    folders = (config_folder().absolute(), state_folder().absolute())
    files += [
        *map(Path.absolute, users_files()),
        *(it for it in folders if it.resolve() not in project.parents),
    ]
    kept = {_folded(it) for file in files if (found := place_of(file, project)) for it in found.spellings}
    return any(
        it.is_relative_to(file) or (or_above and file.is_relative_to(it))
        for it in map(_folded, place.spellings)
        for file in kept
    )


def _follow(path: str) -> Iterator[PurePath]:
    """The path, and what it becomes after each link, as the kernel walks it. The last has no links."""
    done, left, links = "/", path.split("/")[::-1], 0
    yield _joined(done, left)
    while left:
        step = os.path.normpath(os.path.join(done, left.pop()))
        if "\0" in step:
            raise ValueError(path)
        if not os.path.islink(step):
            done = step
            continue
        if (links := links + 1) > _MOST_LINKS:
            raise ValueError(path)
        yield _joined(step, left)
        target = os.readlink(step)
        done = "/" if os.path.isabs(target) else done
        left += target.split("/")[::-1]
    yield PurePath(done)


def _joined(done: str, left: list[str]) -> PurePath:
    return PurePath(os.path.normpath(os.path.join(done, *reversed(left))))


def _folded(path: PurePath) -> PurePath:
    """Many disks take `.GIT` for `.git`."""
    return PurePath(str(path).casefold())


def _statuses(paths: Iterable[PurePath]) -> Iterator[os.stat_result]:
    for path in paths:
        try:
            yield os.stat(path)
        except OSError:
            continue
