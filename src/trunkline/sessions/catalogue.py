"""The sessions that can be opened again: ours, and those that the engine made without us."""

import logging
import os
import time
from pathlib import Path

from trunkline.events import union as ev
from trunkline.events.parts import EngineInfo, Leg, Manifest
from trunkline.sessions.archive import Archive, Archived
from trunkline.sessions.engine import EngineError
from trunkline.sessions.recovery import lawful
from trunkline.sessions.settings import title_of
from trunkline.store.errors import NoSuchSession, StoreError
from trunkline.store.journal import Heading, Journal
from trunkline.store.shelf import Shelf

log = logging.getLogger(__name__)


class WrongPlace(StoreError):
    """The session exists, but not for this engine or this folder."""


class Catalogue:
    def __init__(self, shelf: Shelf, engine: str, archive: Archive | None) -> None:
        self._shelf = shelf
        self._engine = engine
        self._archive = archive

    async def headings(self, cwd: Path | None) -> list[Heading]:
        """Newest first. An engine's own are kept by folder, so without `cwd` ours say where to look."""
        ours = [it for it in self._shelf.headings() if it.engine == self._engine]
        folders = [cwd] if cwd else list({Path.cwd(), *(Path(it.cwd) for it in ours)})
        found = {it.id: it for it in ours if cwd is None or _is_same(it.cwd, cwd)}
        hidden = self._shelf.deleted() | {it.id for it in ours}
        for folder in folders:
            for it in await self._archived(folder):
                if it.id not in hidden and not self._shelf.find(it.id):
                    found[it.id] = Heading(it.id, self._engine, str(it.cwd or folder), it.title, it.updated)
        return sorted(found.values(), key=Heading.place)

    def check(self, session_id: str, cwd: Path) -> None:
        heading = self._shelf.find(session_id)
        if heading and heading.engine != self._engine:
            raise WrongPlace(
                f"That session is with the engine {heading.engine}. Open it with --engine {heading.engine}."
            )
        if heading and os.path.isdir(heading.cwd) and not _is_same(heading.cwd, cwd):
            raise WrongPlace(f"That session belongs to the folder {heading.cwd}. Open it there.")

    async def open(self, session_id: str, cwd: Path) -> Journal:
        """An engine's own session gets a journal the first time."""
        if self._shelf.find(session_id) is None:
            history = await self._history(session_id, cwd)
            prompts = (event.prompt for event in history if isinstance(event, ev.RunStart) and event.prompt)
            title = next(map(title_of, prompts), None)
            return self._shelf.create(
                Heading(session_id, self._engine, str(cwd), title, time.time()), history
            )
        journal = await self._shelf.open(session_id)
        journal.heading.cwd = str(cwd)  # Its folder may have been moved.
        return journal

    async def _history(self, session_id: str, cwd: Path) -> list[ev.Event]:
        is_deleted = session_id in self._shelf.deleted()
        history = await self._archive.history(session_id, cwd) if self._archive and not is_deleted else None
        if history is None:
            raise NoSuchSession(session_id)
        engine = EngineInfo(kind=self._engine, capabilities=[])
        manifest = Manifest(
            leg=Leg(kind="root"), engine=engine, source=self._engine, digest="", tools=[], mcp=[]
        )
        return [ev.WiringManifest(manifest=manifest), *lawful(history, self._engine)]

    async def _archived(self, cwd: Path) -> list[Archived]:
        try:
            return await self._archive.sessions(cwd) if self._archive else []
        except EngineError as error:
            log.warning("%s's own sessions are not listed: %s", self._engine, error)
            return []


def _is_same(stored: str, cwd: Path) -> bool:
    return stored == str(cwd) or os.path.realpath(stored) == os.path.realpath(cwd)
