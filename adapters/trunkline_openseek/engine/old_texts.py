"""What a file held when one of openseek's calls began.

A `write` is over a few milliseconds after its log line, so the text must be in hand before that. It comes
from copies that are kept current while the model is asked, or from the calls just before. The log's times
decide whether either still held.
"""

import os
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from msgspec import Struct

from trunkline.interfaces.workspace import Workspace, read_text, version_of
from trunkline_openseek.engine.log_follower import LoggedCall

_MOST_FILES = 200
_MOST_ENTRIES = 1000
_MOST_BYTES = 8 * 1024 * 1024
_LARGEST_UNNAMED_BYTES = 64 * 1024
_CHECK_EVERY_SEC = 0.1
# Anyone may change a file at any time, so a text that was last confirmed longer ago counts as unknown.
_FRESH_SEC = 0.5
# Two changes that come this close together can leave a file with the same times.
_FILE_CLOCK_SEC = 2
_LOG_CLOCK_SEC = 0.001
_CHANGE_NO_FILE = ("read", "read_image", "plan", "goal", "web_search", "shell_output", "job_output")
_WHOLE_READ = re.compile(r"<system>start_line=1 shown_lines=(\d+) total_lines=\1 truncated=false</system>")


class _Copy(Struct):
    text: str | None
    version: tuple[int, ...]
    changed_at: float
    first_seen: float
    last_seen: float


class OldTexts:
    def __init__(self, workspace: Workspace, *, is_live: bool) -> None:
        """Today's files say nothing about a stored session, so without `is_live` none is read."""
        self._workspace = workspace
        self._is_live = is_live
        self._named: dict[str, None] = {}
        """The files that calls have named, the latest last."""
        self._watched: list[str] = []
        self._checked_at = 0.0
        self._copies: dict[str, deque[_Copy]] = {}
        self._from_calls: dict[str, tuple[str | None, float]] = {}
        """The text that a call left in a file, and when."""
        self._last_command_at = 0.0

    def watch(self) -> None:
        """Copy the files that a step is most likely to write: those named so far, then the topmost."""
        if self._is_live:
            nearby = _small_files(self._key("."))
            self._watched = list(dict.fromkeys([*reversed(self._named), *nearby]))[:_MOST_FILES]
            self._copies = {path: self._copies[path] for path in self._watched if path in self._copies}
            self._checked_at = 0
            self.keep_current()

    def keep_current(self) -> None:
        if abs(time.time() - self._checked_at) < _CHECK_EVERY_SEC:
            return
        room = _MOST_BYTES
        for path in self._watched:
            if room > 0:
                room -= self._copy(path)
            else:
                self._copies.pop(path, None)
        self._checked_at = time.time()

    def look_at(self, path: str) -> None:
        if self._is_live:
            self._copy(self._key(path))

    def forget(self) -> None:
        """For a wait on the user, who may then edit anything."""
        self._watched = []
        self._copies.clear()
        self._from_calls.clear()

    def is_missing(self, call: LoggedCall, path: str) -> bool:
        return self._is_live and call.ended_at is None and not os.path.lexists(self._key(path))

    def before(self, call: LoggedCall, path: str, written: str | None = None) -> str | None:
        """None if it is unknown. `written` is what the call put there, once it is known to have."""
        if call.began_at is None:
            return None
        key, oldest = self._key(path), call.began_at - _FRESH_SEC
        left, left_at = self._from_calls.get(key, (None, 0))
        since = max(oldest, self._last_command_at, left_at) + _LOG_CLOCK_SEC
        for copy in reversed(self._copies.get(key, ())):
            is_earlier = copy.first_seen < call.began_at
            if not is_earlier and written is not None and copy.text is not None:
                # While a write is under way, the file holds a beginning of the new text.
                is_earlier = copy.first_seen < _end_of(call) and not written.startswith(copy.text)
            if is_earlier and copy.last_seen >= since:
                return copy.text
        return left if left_at >= oldest else None

    def input_of(self, call: LoggedCall, path: str) -> str | None:
        """The text of a file that the call only reads."""
        self.look_at(path)
        for copy in self._copies.get(self._key(path), ()):
            if call.began_at and copy.changed_at - _LOG_CLOCK_SEC < call.began_at <= copy.last_seen:
                return copy.text
        return self.before(call, path)

    def call_ended(self, call: LoggedCall | None, result: str | None) -> None:
        """`call` is None if the log does not have it, and `result` if it failed."""
        match (call.name, call.arguments) if call else None:
            case "read" | "write" | "edit", {"path": str(path)} if call:
                key, text = self._key(path), self._text_after(call, path, result)
                self._named.pop(key, None)
                self._named[key] = None
                if len(self._named) > _MOST_FILES:
                    del self._named[next(iter(self._named))]
                if text is not None or call.name != "read":
                    self._remember(key, text, _end_of(call))
            case tool, _ if tool in _CHANGE_NO_FILE:
                pass
            case _:
                self._last_command_at = _end_of(call)
                self._from_calls.clear()

    def _remember(self, key: str, text: str | None, at: float) -> None:
        self._from_calls[key] = text, at
        texts = [text or "" for text, _ in self._from_calls.values()]
        if len(texts) > _MOST_FILES or sum(map(len, texts)) > _MOST_BYTES:
            self._last_command_at = at
            self._from_calls.clear()

    def _text_after(self, call: LoggedCall, path: str, result: str | None) -> str | None:
        match call.name, call.arguments, result:
            case "read", _, str(numbered):
                *lines, trailer = numbered.split("\n")
                if (whole := _WHOLE_READ.fullmatch(trailer)) and whole[1] == str(len(lines)):
                    return "\n".join(line.partition(" |")[2] for line in lines)
            case "write", {"content": str(content)}, str():
                return content
            case "edit", {"old_string": str(old), "new_string": str(new)}, str(report):
                text = self.before(call, path)
                if report.startswith("ok: replaced 1 ") and old and text and text.count(old) == 1:
                    return text.replace(old, new)
        return None

    def _copy(self, path: str) -> int:
        """Returns the size of what is kept of it."""
        now = time.time()
        copies = self._copies.setdefault(path, deque(maxlen=2))
        try:
            status = os.stat(path)
            version, changed_at = version_of(status), status.st_ctime
        except (OSError, ValueError):
            version, changed_at = (), now
        last = copies[-1] if copies and copies[-1].version == version else None
        is_settled = last and last.last_seen > changed_at + _FILE_CLOCK_SEC
        text = last.text if last and is_settled else read_text(path, version)
        if last and last.text == text:
            last.last_seen = now
        else:
            copies.append(_Copy(text, version, changed_at, first_seen=time.time(), last_seen=now))
        return sum(len(copy.text or "") for copy in copies)

    def _key(self, path: str) -> str:
        absolute = self._workspace.absolute(path)
        with suppress(OSError, ValueError):
            return os.path.realpath(absolute)
        return absolute


def _end_of(call: LoggedCall | None) -> float:
    """A result that is not logged yet has only just come."""
    return call.ended_at if call and call.ended_at is not None else time.time()


def _small_files(root: str) -> Iterator[str]:
    """Breadth first, without links and hidden names."""
    folders, entries_left = deque([root]), _MOST_ENTRIES
    files_left = _MOST_FILES
    while folders and entries_left and files_left > 0:
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in islice(entries, entries_left):
                entries_left -= 1
                if entry.name.startswith(".") or entry.is_symlink():
                    continue
                if entry.is_dir():
                    folders.append(entry.path)
                elif entry.stat().st_size <= _LARGEST_UNNAMED_BYTES:
                    files_left -= 1
                    yield entry.path
