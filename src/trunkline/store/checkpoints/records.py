"""Which checkpoints belong to which runs, in one file a session.

checkpoints/PROJECT/git/            the repository
checkpoints/PROJECT/latest.json     what goes with its index
checkpoints/PROJECT/sessions/ID     a session's record
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, convert, field, to_builtins

from trunkline.store.checkpoints.repository import Repository, opened, write_json
from trunkline.wire.posix.locks import Locks

BEAT_SEC = 1
"""How often a session touches its record while a run is open."""


class RunRecord(Struct):
    """A prompt's run, with any that its goal led to, or a run that the engine began."""

    id: str
    label: str | None
    """The start of its prompt."""
    began: float
    before: str
    after: str = ""
    was_shared: bool = False
    """Whether another session worked in the project meanwhile."""
    later: list[str] | None = None
    """If its second checkpoint had to be taken late, the files that changed after the run had ended."""
    files: list[str] = field(default_factory=list)
    """The first few that it changed, for a hand-over."""
    unsaved: list[str] = field(default_factory=list)
    """The files that had unsaved changes in the editor when the engine read them."""


class SessionRecord(Struct):
    done: list[RunRecord] = field(default_factory=list)
    """The runs that changed files, oldest first."""
    undone: list[RunRecord] = field(default_factory=list)
    open: RunRecord | None = None
    latest: str | None = None
    """The last checkpoint that the session took."""
    has_gaps: bool = False
    """Whether some run's changes are not known."""

    @classmethod
    def read(cls, path: Path) -> "SessionRecord | None":
        try:
            return convert(json.loads(path.read_bytes()), cls)  # Less any fields of a newer release.
        except FileNotFoundError:
            return None
        except ValueError:  # A power cut can leave it empty.
            return cls(has_gaps=True)

    def checkpoints(self) -> set[str]:
        runs = filter(None, [*self.done, *self.undone, self.open])
        return set(filter(None, [self.latest, *(it for run in runs for it in (run.before, run.after))]))


class SessionCheckpoints:
    """One session's way to the checkpoints of its project."""

    def __init__(self, root: Path, locks: Locks, session_id: str, cwd: Path) -> None:
        self.project = Path(os.path.realpath(cwd))
        self._folder = root.absolute() / name_of(str(self.project))
        self._file = self._folder / "sessions" / name_of(session_id)
        self._locks = locks

    def repository(self) -> contextlib.AbstractAsyncContextManager[Repository]:
        return opened(self._folder, self.project, self._locks)

    def exists(self) -> bool:
        return os.path.exists(self._file)

    def read(self) -> SessionRecord | None:
        return SessionRecord.read(self._file)

    def write(self, record: SessionRecord) -> None:
        """A checkpoint must be written here before the repository is let go, or it may be pruned."""
        for folder in (self._folder.parent, self._folder, self._file.parent):
            folder.mkdir(0o700, exist_ok=True)
        write_json(self._file, to_builtins(record))

    def beat(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._file)

    def last_beat(self) -> float:
        return self._file.stat().st_mtime

    def was_shared_since(self, moment: float) -> bool:
        """Whether another session has a run that is open, or that changed files since then."""
        for path in record_files(self._folder):
            if path != self._file and (beat := path.stat().st_mtime) > moment - 2 * BEAT_SEC:
                other = SessionRecord.read(path) or SessionRecord()
                if other.open or (beat > moment and (other.done or other.undone)):
                    return True
        return False


def record_files(folder: Path) -> Iterator[Path]:
    return (it for it in folder.glob("sessions/*") if not it.suffix)


def name_of(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
