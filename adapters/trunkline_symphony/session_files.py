"""Where Symphony keeps its sessions, and what its files hold. Only reads.

Its own `session/list` would need a provider, rewrite the user's config, take a second to start, and leave
out the terminal UI's sessions.
"""

import base64
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from trunkline.events.record import Json
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline.wire.lines import LineSplitter

_SESSION_ID = re.compile(r"[A-Za-z0-9._-]+")
_IMAGE = re.compile(r"images/[0-9a-f]{64}")
_TRANSCRIPT = "transcript.jsonl"
_CHUNK_BYTES = 16 * 1024


class SessionFiles:
    def __init__(self, env: Mapping[str, str], cwd: Path, limits: Limits) -> None:
        home = env.get("SYMPHONY_HOME", "").strip() or "~/.symphony"
        if home.partition("/")[0] == "~":  # The engine's home, which need not be ours.
            home = (env.get("HOME") or str(Path.home())) + home[1:]
        self._terminal = cwd / home / "tui" / "sessions"
        self._folders = (self._terminal, cwd / home / "sessions")
        self._limits = limits

    def ids(self) -> set[str]:
        return {name for folder in self._folders if os.path.isdir(folder) for name in os.listdir(folder)}

    def transcript(self, session_id: str) -> Path | None:
        if session_id in (".", "..") or not _SESSION_ID.fullmatch(session_id):
            return None
        paths = (folder / session_id / _TRANSCRIPT for folder in self._folders)
        return next((path for path in paths if os.path.isfile(path)), None)

    def terminal_folder(self, session_id: str) -> Path | None:
        """The terminal UI's folder, if the session is there. `symphony stdio` never looks in it."""
        path = self.transcript(session_id)
        return self._terminal if path and path.is_relative_to(self._terminal) else None

    def is_readable(self, transcript: Path) -> bool:
        return self._document(transcript.with_name("metadata.json")).get("version") == 1

    def saved_effort(self, session_id: str) -> object:
        """What `/effort` last set. No frame reports it."""
        path = self.transcript(session_id)
        return self._document(path.with_name("state.json")).get("effort") if path else None

    def entries(self, transcript: Path) -> Iterator[Json]:
        """A torn line is skipped, as Symphony skips it."""
        splitter = LineSplitter(self._limits.max_message_bytes)
        with transcript.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield from (self._parse(line) for line in splitter.feed(chunk) if isinstance(line, bytes))

    def image(self, transcript: Path, reference: str) -> str | None:
        """In base64."""
        data = _contents(transcript.parent / reference) if _IMAGE.fullmatch(reference) else b""
        return base64.b64encode(data).decode() or None

    def _document(self, path: Path) -> Json:
        return self._parse(_contents(path))

    def _parse(self, text: bytes) -> Json:
        try:
            value: Any = codec.decode(text, self._limits.max_nesting)
        except codec.Malformed:
            return {}
        return value if isinstance(value, dict) else {}


def _contents(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
