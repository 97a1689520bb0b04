"""Finds and reads the sessions in openseek's own store."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from anyio import to_thread

from trunkline.events.union import Event
from trunkline.sessions.archive import Archive, Archived
from trunkline.sessions.engine import EngineError
from trunkline.text import one_line
from trunkline.wire.lines import LineSplitter
from trunkline_openseek import history
from trunkline_openseek.log_file import is_session_id, log_path
from trunkline_openseek.session_log import parse, session_root

_SUBAGENT = re.compile(r"-sr-\d+\Z")
_CHUNK_BYTES = 64 * 1024


class OpenseekArchive(Archive):
    async def sessions(self, cwd: Path) -> list[Archived]:
        return await to_thread.run_sync(self._list, cwd)

    async def history(self, session_id: str, cwd: Path) -> list[Event] | None:
        return await to_thread.run_sync(self._read, session_id, cwd)

    def _list(self, cwd: Path) -> list[Archived]:
        root = session_root(self.argv, self.env, cwd)
        if root is None:
            return []
        try:
            names = os.listdir(root / "sessions")
        except (FileNotFoundError, NotADirectoryError):
            return []
        except OSError as error:
            raise EngineError(f"openseek's sessions cannot be listed: {error}") from None
        # A log names no workspace, and a root outside this one may serve many.
        workspace = cwd if Path(os.path.normpath(root)).is_relative_to(cwd) else None
        found = []
        for name in names:
            try:
                if (path := _find(root, name)) and (title := self._title(path, name)) is not None:
                    found.append(Archived(name, workspace, title or None, path.stat().st_mtime))
            except (OSError, EngineError):
                continue  # One bad log must not hide the others.
        return sorted(found, key=lambda session: session.updated or 0, reverse=True)

    def _read(self, session_id: str, cwd: Path) -> list[Event] | None:
        root = session_root(self.argv, self.env, cwd)
        path = _find(root, session_id) if root else None
        if path is None:
            return None
        try:
            return history.replay(self._items(path, session_id), cwd, self.limits.max_nesting)
        except OSError as error:
            raise EngineError(f"openseek's session cannot be read: {error}") from None

    def _title(self, path: Path, session_id: str) -> str | None:
        for item in self._items(path, session_id):
            match item:
                case {"kind": "user", "payload": {"content": content}}:
                    return one_line(history.prompt_of(content).text.strip().partition("\n")[0], 100)
        return None

    def _items(self, path: Path, session_id: str) -> Iterator[object]:
        records = self._records(path)
        header = next(records, None)
        if not isinstance(header, dict) or (header.get("version"), header.get("id")) != (1, session_id):
            raise EngineError(f"{path} is damaged, or has a format that this release cannot read.")
        return (record.get("item") for record in records if isinstance(record, dict))

    def _records(self, path: Path) -> Iterator[object]:
        """An unfinished last line is left out, as openseek drops it when it resumes."""
        splitter = LineSplitter(self.limits.max_message_bytes)
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                for line in splitter.feed(chunk):
                    yield parse(line, self.limits.max_nesting) if isinstance(line, bytes) else None


def _find(root: Path, session_id: str) -> Path | None:
    if not is_session_id(session_id) or _SUBAGENT.search(session_id):
        return None
    path = log_path(root, session_id)
    return path if os.path.isfile(path) else None
