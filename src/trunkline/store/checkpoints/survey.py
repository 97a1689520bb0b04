"""Finds which of a project's files a checkpoint holds, and what it must record of the rest.

Paths are relative to the project. One that ends in a slash stands for a folder and all that is in it.
"""

import asyncio
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec import Struct, field

from trunkline.store.checkpoints.git import CheckpointError, Git, TooMuch, output_of, split_paths

LARGEST_FILE_BYTES = 16 * 1024**2
MOST_FILES = 500_000
# An undo must not turn back the conversations that engines keep in the project, whichever thread they are of.
_ENGINES_RECORDS = re.compile(
    r"(?:^|/)(?:\.openseek/sessions/|\.symphony/memories/"
    r"|sessions/[^/]+/(?=openseek_session-|session\.lock$))"
)
_UNREADABLE = re.compile(rb"^warning: could not open directory '(.*?)/?': [^\n']*$", re.MULTILINE | re.DOTALL)


def is_in_work_tree(folder: Path) -> bool:
    return any(os.path.lexists(it / ".git") for it in (folder, *folder.parents))


def folders_of(path: str) -> Iterator[str]:
    """Outermost first, each with its slash."""
    return (path[: it.end()] for it in re.finditer("/(?=.)", path, re.DOTALL))


def is_within(path: str, places: Collection[str]) -> bool:
    return path in places or any(it in places for it in folders_of(path))


class ProjectFiles(Struct):
    paths: set[str] = field(default_factory=set)
    """Those that git tracks or would offer to add. Some are gone, and some are other repositories."""
    ignored: set[str] = field(default_factory=set)


async def list_files(git: Git, prefix: str = "") -> ProjectFiles:
    command = ("ls-files", "-z", "--others", "--exclude-standard")
    seen, hidden = await asyncio.gather(
        git.attempt(*command, "--cached"), git.attempt(*command, "--ignored", "--directory")
    )
    paths = split_paths(output_of(seen))
    if not paths and (await git.attempt("check-ignore", "-q", ".")).returncode == 0:
        raise CheckpointError("git ignores this folder")
    ignored = set(split_paths(output_of(hidden)))
    # git also names a folder that merely holds nothing but ignored files.
    ignored -= {folder for path in ignored for folder in folders_of(path)} | {"./"}
    ignored |= {f"{os.fsdecode(it)}/" for it in _UNREADABLE.findall(seen.stderr)}
    return ProjectFiles(
        {prefix + it for it in paths} if prefix else set(paths), {prefix + it for it in ignored}
    )


class Examined(Struct):
    """What the disk says of the paths that may have changed."""

    project: Path
    files: dict[str, os.stat_result] = field(default_factory=dict)
    """Files and links that can be stored."""
    folders: dict[str, int | None] = field(default_factory=dict)
    """The permissions of the folders that lead to them. None for what is no real folder."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Files that are too large or cannot be read, each with a mark that changes when it does."""
    listed_folders: list[str] = field(default_factory=list)

    def add(self, paths: Iterable[str]) -> None:
        """It blocks, so it belongs in a thread."""
        for path in (it.removesuffix("/") for it in paths):
            if not all(map(self._is_folder, folders_of(path))):
                continue
            whole = f"{self.project}/{path}"
            try:
                status = os.lstat(whole)
            except FileNotFoundError:
                continue
            except OSError:
                self.left_out[path] = ""
                continue
            is_file = stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_FILE_BYTES
            if stat.S_ISDIR(status.st_mode):
                self.listed_folders.append(f"{path}/")
            elif stat.S_ISLNK(status.st_mode) or (is_file and os.access(whole, os.R_OK)):
                self.files[path] = status
            else:
                self.left_out[path] = f"{status.st_size} {status.st_mtime_ns}"

    def _is_folder(self, folder: str) -> bool:
        if folder not in self.folders:
            try:
                mode = os.lstat(f"{self.project}/{folder[:-1]}").st_mode
            except (FileNotFoundError, NotADirectoryError):
                mode = 0
            except OSError:
                return True  # The file's own error is what gets recorded.
            self.folders[folder] = stat.S_IMODE(mode) if stat.S_ISDIR(mode) else None
        return self.folders[folder] is not None


async def survey(project: Path, listing: ProjectFiles, unchanged: set[str], ours: str | None) -> Examined:
    """Adds nested repositories and submodules to `listing`, and takes out engines' records and `ours`."""
    examined, fresh = Examined(project), listing.paths
    while True:
        if len(listing.paths) > MOST_FILES:
            raise TooMuch(f"the project has over {MOST_FILES:,} files that git does not ignore")
        unknown = fresh - unchanged
        records = {it[: found.end()] for it in unknown if (found := _ENGINES_RECORDS.search(it))}
        if private := records | set(filter(None, [ours])):
            listing.ignored |= private
            hidden = {it for it in unknown if is_within(it, private)}
            listing.paths -= hidden
            unknown -= hidden
        if unknown:
            await asyncio.to_thread(examined.add, unknown)
        if not examined.listed_folders:
            return examined
        folders, examined.listed_folders, fresh = examined.listed_folders, [], set()
        for folder in folders:
            if inner := await _list_inside(project, folder):
                fresh |= inner.paths
                listing.ignored |= inner.ignored
            elif not any(it.startswith(folder) and it != folder for it in listing.paths):
                listing.ignored.add(folder)  # Nothing is known of what it holds, so none of that is touched.
        listing.paths |= fresh


async def _list_inside(project: Path, folder: str) -> ProjectFiles | None:
    git = Git.users(project / folder)
    if not os.path.lexists(git.cwd / ".git"):
        return None
    git.env["GIT_CEILING_DIRECTORIES"] = str(git.cwd.parent)  # If its `.git` is broken, git looks further up.
    try:
        listing = await list_files(git, folder)
    except CheckpointError:
        return None
    listing.paths.discard(f"{folder}./")
    return listing
