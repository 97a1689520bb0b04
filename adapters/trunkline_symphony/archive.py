"""Lists and reads the sessions that any of Symphony's own fronts made."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path

from anyio import to_thread

from trunkline.events.prompt_text import unprefixed
from trunkline.events.record import Json
from trunkline.events.union import Event
from trunkline.interfaces.engine import Archived, EngineArchive, EngineError
from trunkline.text import one_line
from trunkline_symphony import history
from trunkline_symphony.session_files import SessionFiles


class SymphonyArchive(EngineArchive):
    async def sessions(self, cwd: Path) -> list[Archived]:
        try:
            return await to_thread.run_sync(_list, SessionFiles(self.env, cwd, self.limits))
        except OSError as error:
            raise EngineError(f"Symphony's sessions cannot be listed: {error}") from None

    async def history(self, session_id: str, cwd: Path) -> list[Event] | None:
        try:
            return await to_thread.run_sync(self._read, session_id, cwd)
        except OSError as error:
            raise EngineError(f"Symphony's session cannot be read: {error}") from None

    def _read(self, session_id: str, cwd: Path) -> list[Event] | None:
        files = SessionFiles(self.env, cwd, self.limits)
        path = files.transcript(session_id)
        if path and not files.is_readable(path):
            raise EngineError(f"{path.parent} is damaged, or has a format that this release cannot read.")
        if path is None or _first_prompt(files, path) is None:
            return None
        transcript = history.Transcript(
            files.entries(path), partial(files.image, path), partial(_child, files)
        )
        return history.replay(transcript, cwd, self.limits.max_nesting)


def _list(files: SessionFiles) -> list[Archived]:
    """Symphony records no workspace, and resumes any session in any."""
    found = []
    for session_id in files.ids():
        path = files.transcript(session_id)
        try:
            if path and files.is_readable(path) and (prompt := _first_prompt(files, path)) is not None:
                title = one_line(prompt.strip().partition("\n")[0], 100)
                found.append(Archived(session_id, title=title or None, updated=path.stat().st_mtime))
        except OSError:
            continue  # One bad session must not hide the others.
    return sorted(found, key=lambda session: session.updated or 0, reverse=True)


def _first_prompt(files: SessionFiles, transcript: Path) -> str | None:
    """None for a subagent's session, and for one that never ran."""
    for entry in files.entries(transcript):
        match entry:
            case {"type": "run_started", "payload": {"prompt": str(prompt), **stamp}}:
                return None if stamp.get("parent_id") else unprefixed(prompt)
    return None


def _child(files: SessionFiles, session_id: str) -> Iterable[Json]:
    path = files.transcript(session_id)
    return files.entries(path) if path else ()
