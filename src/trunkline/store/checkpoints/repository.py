"""One project's checkpoints. Its sessions share them, and take turns by a lock.

A checkpoint is a git tree with two entries: `files`, and `facts`, which has what git does not record. The
repository borrows no object from the user's, so nothing that they do there can damage a checkpoint.
"""

import asyncio
import contextlib
import hashlib
import json
import shutil
import stat
import time
from collections import Counter
from collections.abc import AsyncIterator, Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, convert, field, to_builtins

from trunkline.store.checkpoints.git import RAW_BYTES, CheckpointError, Git, TooMuch, join_paths, split_paths
from trunkline.store.checkpoints.survey import Examined, is_in_work_tree, is_within, list_files, survey
from trunkline.wire.posix.disk import write_whole
from trunkline.wire.posix.locks import Locks

MOST_NEW_BYTES = 1024**3
_OLDEST_GIT = (2, 32)
_GIT_THAT_PACKS_A_BATCH = (2, 37)
_BATCH_FILES = 10_000
_FILES_WORTH_A_PACK = 100
_SETTLED_SEC = 2
_LOCK_POLL_SEC = 0.02
_LINK, _PROGRAM = "120000", "100755"


class Version(NamedTuple):
    """A file as one checkpoint has it."""

    blob: str
    permissions: int | None
    """None for a link."""


class Change(NamedTuple):
    path: str
    old: Version | None
    new: Version | None

    def reversed(self) -> "Change":
        return Change(self.path, self.new, self.old)


class Facts(Struct, dict=True):
    usual: int = 0
    """The permissions of most files."""
    permissions: dict[str, int] = field(default_factory=dict)
    """Of the files and folders that have others than the usual ones."""
    ignored: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)

    def usual_for(self, *, is_executable: bool) -> int:
        return self.usual | (self.usual & 0o444) >> 2 if is_executable else self.usual

    def of_folder(self, folder: str) -> int:
        return self.permissions.get(folder, self.usual_for(is_executable=True))

    def version(self, path: str, git_mode: str, blob: str) -> Version | None:
        if not int(git_mode):
            return None
        usual = self.usual_for(is_executable=git_mode == _PROGRAM)
        return Version(blob, None if git_mode == _LINK else self.permissions.get(path, usual))

    def hides(self, path: str) -> bool:
        """Whether a file that the checkpoint lacks may have been there all the same."""
        return path in self.left_out or is_within(path, self._ignored)

    @cached_property
    def _ignored(self) -> set[str]:
        return set(self.ignored)


class _Latest(Struct):
    """Goes with the index, which spares us reading the files that have not changed."""

    checkpoint: str | None = None
    facts: Facts = field(default_factory=Facts)
    unsettled: list[str] = field(default_factory=list)
    """Files that had only just changed. git compares whole seconds, so it could miss their next change."""


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def write_json(path: Path, value: object) -> None:
    """With the standard encoder, since a file's name need not be Unicode."""
    write_whole(path, json.dumps(value).encode())


@contextlib.asynccontextmanager
async def opened(folder: Path, project: Path, locks: Locks) -> AsyncIterator["Repository"]:
    """Waits for its turn. Any failure within is a CheckpointError."""
    try:
        locks.folder.mkdir(0o700, parents=True, exist_ok=True)
        while (lock := locks.take(lock_name(folder))) is None:
            await asyncio.sleep(_LOCK_POLL_SEC)
        try:
            yield Repository(folder, project, lock.fd)
        finally:
            lock.release()
    except OSError as error:
        raise CheckpointError(f"{error.filename or folder}: {error.strerror}") from None


def lock_name(folder: Path) -> str:
    return f"checkpoints:{folder.name}"


class Repository:
    def __init__(self, folder: Path, project: Path, lock_fd: int) -> None:
        self.project = project
        self._folder = folder
        self._git_folder = folder / "git"
        self._latest_file = folder / "latest.json"
        self._git = Git.ours(self._git_folder, project, lock_fd)

    async def take(self) -> str:
        """A checkpoint of the project as it is now. An unchanged project gets the same one."""
        await self._create()
        (self._git_folder / "index.lock").unlink(missing_ok=True)  # Its git was killed.
        try:
            return await self._take()
        except TooMuch:
            raise
        except CheckpointError:  # A file may have changed under git's hands, or the index may be damaged.
            if (await self._git.attempt("write-tree")).returncode:
                self._latest_file.unlink(missing_ok=True)
            return await self._take()

    async def facts(self, checkpoint: str) -> Facts:
        return convert(json.loads(await self._git.run("cat-file", "blob", f"{checkpoint}:facts")), Facts)

    async def changes(self, before: str, after: str) -> list[Change]:
        """All that differs, including files that one of the two merely hides."""
        if before == after:
            return []
        old, new = await self.facts(before), await self.facts(after)
        words = split_paths(await self._git.run("diff-tree", "-r", "-z", f"{before}:files", f"{after}:files"))
        found = {}
        for line, path in zip(words[::2], words[1::2], strict=True):
            old_mode, new_mode, old_blob, new_blob, _ = line[1:].split()
            found[path] = Change(
                path, old.version(path, old_mode, old_blob), new.version(path, new_mode, new_blob)
            )
        differing = {path for path, _ in old.permissions.items() ^ new.permissions.items()}
        if unseen := {it for it in differing - found.keys() if not it.endswith("/")}:
            for entry in split_paths(await self._git.run("ls-tree", "-r", "-z", f"{after}:files")):
                line, _, path = entry.partition("\t")
                if path in unseen:
                    mode, _, blob = line.split()
                    found[path] = Change(path, old.version(path, mode, blob), new.version(path, mode, blob))
        return [found[path] for path in sorted(found) if found[path].old != found[path].new]

    async def blobs(self, checkpoint: str) -> set[str]:
        entries = split_paths(await self._git.run("ls-tree", "-r", "-z", f"{checkpoint}:files"))
        return {entry.split(maxsplit=3)[2] for entry in entries}

    async def sizes(self, blobs: Collection[str]) -> dict[str, int]:
        lines = await self._git.line("cat-file", "--batch-check", given=_lines(blobs))
        if "missing" in lines:
            raise self._damaged()
        return {blob: int(size) for blob, _, size in map(str.split, lines.splitlines())}

    async def contents(self, blobs: Collection[str]) -> dict[str, bytes]:
        output = await self._git.run("cat-file", "--batch", given=_lines(blobs))
        found, place = {}, 0
        for blob in blobs:
            start = output.index(b"\n", place) + 1
            size = output[place:start].split()[-1]
            place = start + int(size) + 1 if size.isdigit() else start
            found[blob] = output[start : place - 1]
            if not size.isdigit() or blob_id(found[blob]) != blob:
                raise self._damaged()
        return found

    async def keep_only(self, checkpoints: set[str]) -> None:
        """Remove every object that only other checkpoints need."""
        kept = checkpoints | set(filter(None, [self._latest().checkpoint]))
        shutil.rmtree(self._git_folder / "refs/kept", ignore_errors=True)
        await self._git.run(
            "update-ref", "--stdin", given=_lines(f"update refs/kept/{it} {it}" for it in kept)
        )
        await self._git.run("repack", "-adnq", "--window=0", "--no-write-bitmap-index")
        await self._git.run("prune", "--expire=now")

    async def _create(self) -> None:
        if (attributes := self._git_folder / "info/attributes").exists():
            return
        if await self._git.version() < _OLDEST_GIT:
            raise CheckpointError("they need git {}.{} or later".format(*_OLDEST_GIT))
        shutil.rmtree(self._git_folder, ignore_errors=True)
        self._latest_file.unlink(missing_ok=True)
        for folder in (self._folder.parent, self._folder):
            folder.mkdir(0o700, exist_ok=True)
        await self._git.run("init", "-q", "--template=")
        attributes.parent.mkdir(exist_ok=True)
        write_whole(attributes, RAW_BYTES.encode())

    def _latest(self) -> _Latest:
        try:
            return convert(json.loads(self._latest_file.read_bytes()), _Latest)
        except (FileNotFoundError, ValueError):
            (self._git_folder / "index").unlink(missing_ok=True)
            return _Latest()

    async def _take(self) -> str:
        latest, git, began = self._latest(), self._git, time.time()
        # If a run has removed `.git`, the `.gitignore` files still say what is ignored.
        lister = Git.users(self.project) if is_in_work_tree(self.project) else git
        listing, stored, touched = await asyncio.gather(
            list_files(lister), git.run("ls-files", "-z"), git.run("diff-files", "-z", "--name-only")
        )
        unchanged = set(split_paths(stored))
        stale = unchanged.intersection([*split_paths(touched), *latest.unsettled])
        unchanged -= stale
        examined = await survey(self.project, listing, unchanged, self._our_place())
        stale |= unchanged - listing.paths
        if sum(it.st_size for it in examined.files.values()) > MOST_NEW_BYTES:
            raise TooMuch("the project has over 1 GiB of new files that git does not ignore")
        facts = _facts(latest.facts, stale, examined, listing.ignored)
        has_same_files = latest.checkpoint and not stale and not examined.files
        if latest.checkpoint and has_same_files and facts == latest.facts:
            return latest.checkpoint
        # Until the index is whole again, whoever comes next must look at each of these files afresh.
        write_json(self._latest_file, to_builtins(_Latest(None, facts, [*stale])))
        if stale:
            await git.run("update-index", "-z", "--force-remove", "--stdin", given=join_paths(stale))
        await self._store(sorted(examined.files))
        files, blob = await asyncio.gather(
            git.line("rev-parse", f"{latest.checkpoint}:files") if has_same_files else git.line("write-tree"),
            git.line(
                "hash-object", "-w", "--stdin", given=json.dumps(to_builtins(facts), sort_keys=True).encode()
            ),
        )
        entries = [f"100644 blob {blob}\tfacts", f"040000 tree {files}\tfiles"]
        checkpoint = await git.line("mktree", given=_lines(entries))
        unsettled = [path for path, it in examined.files.items() if it.st_ctime > began - _SETTLED_SEC]
        write_json(self._latest_file, to_builtins(_Latest(checkpoint, facts, unsettled)))
        return checkpoint

    async def _store(self, paths: list[str]) -> None:
        """In batches, so that a first checkpoint that runs out of time is not begun all over again."""
        packs = len(paths) > _FILES_WORTH_A_PACK and await self._git.version() >= _GIT_THAT_PACKS_A_BATCH
        flags = ("-c", "core.bigFileThreshold=1") if packs else ()
        command = (*flags, "update-index", "-z", "--add", "--remove", "--replace", "--stdin")
        for start in range(0, len(paths), _BATCH_FILES):
            await self._git.run(*command, given=join_paths(paths[start : start + _BATCH_FILES]))

    def _our_place(self) -> str | None:
        """The state folder, if it is inside the project. An undo must not turn back the store."""
        store = self._folder.parent.parent.resolve()
        inside = [it for it in (store.parent, store) if self.project in it.parents]
        return f"{inside[0].relative_to(self.project)}/" if inside else None

    def _damaged(self) -> CheckpointError:
        return CheckpointError(f"the checkpoints in {self._folder} are damaged. Remove that folder")


def _facts(last: Facts, stale: set[str], examined: Examined, ignored: set[str]) -> Facts:
    seen = {path: stat.S_IMODE(it.st_mode) for path, it in examined.files.items() if stat.S_ISREG(it.st_mode)}
    usual = last.usual or next(iter(Counter(it & 0o666 for it in seen.values()).most_common(1)), (0o644,))[0]
    facts = Facts(usual, {}, sorted(ignored), examined.left_out)
    seen |= {folder: it for folder, it in examined.folders.items() if it is not None}
    kept = {path: it for path, it in last.permissions.items() if path not in stale}
    facts.permissions = {
        path: it
        for path, it in (kept | seen).items()
        if it != facts.usual_for(is_executable=bool(it & stat.S_IXUSR) or path.endswith("/"))
    }
    return facts


def _lines(lines: Iterable[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()
