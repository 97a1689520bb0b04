"""A session log on disk, kept as openseek keeps it. The simulator shares it, so it needs no library."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

DEFAULT_ROOT = ".openseek"


class StorageError(Exception):
    """The log cannot be read, or an item could not be appended to it."""


def is_session_id(text: str) -> bool:
    return text not in ("", ".", "..") and not {"/", "\\", "\0"} & set(text)


def log_path(root: Path, session_id: str) -> Path:
    return root / "sessions" / session_id / f"openseek_session-{session_id}.jsonl"


class LogFile:
    def __init__(self, path: Path, session_id: str) -> None:
        self.header: Json = {"version": 1, "id": session_id, "system_prompt": ""}
        self.last_sequence = 0
        self._path = path
        self._size = 0
        self._unfinished_bytes = 0

    def load(self) -> Iterator[Json]:
        """The records so far, to be read to their end before the first `append`."""
        try:
            with self._path.open("rb") as file:
                for line in file:
                    if not line.endswith(b"\n"):
                        self._unfinished_bytes = len(line)
                    elif self._size:
                        yield self._record(line)
                    else:
                        self._take_header(line)
                    self._size += len(line)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError) as error:
            raise StorageError(f"cannot open session {self.header['id']}: {error}") from error

    def append(self, kind: str, payload: Json) -> None:
        item = {"kind": kind, "payload": payload}
        line = _encode({"sequence": self.last_sequence + 1, "ts": int(time.time() * 1000), "item": item})
        try:
            if (self._path.stat().st_size if self._path.exists() else 0) != self._size:
                raise StorageError("stale session snapshot")
            if self._size and not self._unfinished_bytes:
                with self._path.open("ab") as file:
                    self._size += file.write(line)
            else:
                self._rewrite(line)
        except OSError as error:
            raise StorageError(str(error)) from error
        self.last_sequence += 1

    def _rewrite(self, line: bytes) -> None:
        """Create or repair the log. By rename, so that whoever follows it never sees half of it."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.with_name("session.lock").touch()
        sound = self._path.read_bytes()[: -self._unfinished_bytes] if self._size else b""
        draft = self._path.with_suffix(".tmp")
        size = draft.write_bytes((sound or _encode(self.header)) + line)
        draft.replace(self._path)
        self._size, self._unfinished_bytes = size, 0

    def _take_header(self, line: bytes) -> None:
        match json.loads(line):
            case {"version": 1, "id": session_id} as header if session_id == self.header["id"]:
                self.header = header
            case _:
                raise ValueError("the header does not match")

    def _record(self, line: bytes) -> Json:
        match json.loads(line):
            case {"sequence": sequence, "item": {"kind": str(), "payload": dict()}} as record:
                if sequence != self.last_sequence + 1:
                    raise ValueError(f"sequence gap after {self.last_sequence}")
                self.last_sequence += 1
                return dict(record)
        raise ValueError(f"the record after {self.last_sequence} is damaged")


def _encode(value: Json) -> bytes:
    # A lone surrogate has no UTF-8 form, and its backslash form is the JSON escape for it.
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="backslashreplace") + b"\n"
