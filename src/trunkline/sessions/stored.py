"""The sessions of one engine entry: ours, and those that the engine made without us."""

import logging
import os
import time
import uuid
from pathlib import Path

from trunkline.config.folders import working_folder
from trunkline.events import union as ev
from trunkline.events.parts import EngineInfo, Leg, Manifest
from trunkline.interfaces.engine import Archived, EngineArchive, EngineError
from trunkline.interfaces.errors import NoSuchSession, WrongPlace
from trunkline.sessions.recovery import lawful
from trunkline.sessions.settings import title_of
from trunkline.store.journal import Heading, Journal
from trunkline.store.sessions import SessionStore

log = logging.getLogger(__name__)

_IF_THE_SAME = "If this is the same agent, under a new command or name, run `trunkline sessions move {}`"
_WITH_FLAGS = "with the --engine, --engine-command and --config that you use now."


class SessionIndex:
    def __init__(
        self,
        session_store: SessionStore,
        engine: str,
        archive: EngineArchive | None,
        entry: str | None = None,
    ) -> None:
        self._session_store = session_store
        self._engine = engine
        self._archive = archive
        self._entry = entry
        self._folders_begun_in: set[Path] = set()
        self._folders_listed: set[Path] = set()
        """Those in which a listing has found sessions of the engine's own."""

    async def headings(self, cwd: Path | None) -> list[Heading]:
        """Newest first. An engine's own are kept by folder, so without `cwd` ours say where to look."""
        of_kind = self._session_store.headings(self._engine)
        ours = list(filter(self._is_ours, of_kind))
        folders = [cwd] if cwd else list({working_folder(), *(Path(it.cwd) for it in ours)})
        here = [it for it in of_kind if cwd is None or _is_same(it.cwd, cwd)]
        if advice := self._advice_on(here):
            log.warning("%s", advice)
        found = {it.id: it for it in here if self._is_ours(it)}
        hidden = self._session_store.deleted() | {it.id for it in ours}
        for folder in folders:
            for it in await self._archived(folder):
                if it.id not in hidden and not self._session_store.find(it.id):
                    found[it.id] = Heading(it.id, self._engine, str(it.cwd or folder), it.title, it.updated)
                    self._folders_listed.add(folder)
        return sorted(found.values(), key=Heading.place)

    def check_engine(self, session_id: str) -> None:
        if heading := self._session_store.find(session_id):
            self._check_kind(heading)
            if not self._is_ours(heading):
                raise WrongPlace(
                    f"That session belongs to the engine {heading.entry}, and this is {self._entry}. "
                    f"Open it there. {_IF_THE_SAME.format(heading.id)} {_WITH_FLAGS}"
                )

    def check(self, session_id: str, cwd: Path) -> None:
        self.check_engine(session_id)
        heading = self._session_store.find(session_id)
        if heading and os.path.isdir(heading.cwd) and not _is_same(heading.cwd, cwd):
            raise WrongPlace(f"That session belongs to the folder {heading.cwd}. Open it there.")

    def find_named(self, name: str, cwd: Path) -> str | None:
        """The id of the session that a client knows by a name of its own."""
        key = self._key(name, cwd)
        ours = [it.id for it in self._session_store.named(key) if self._is_ours(it)]
        # One that the user moved here wins over the one that was begun for want of it.
        return min(ours, key=lambda it: it == self._second_id(key), default=None)

    def create(
        self, cwd: Path, name: str | None = None, client: str | None = None, wanted_id: str | None = None
    ) -> tuple[Journal, ev.Notice | None]:
        """A new session, and advice for a user who may have expected earlier ones."""
        key, ids, earlier = None, [*filter(None, [wanted_id]), str(uuid.uuid4())], []
        if name is not None:
            # The name is not its id, since the client may be a gateway with the same store.
            key = self._key(name, cwd)
            ids, earlier = [key, self._second_id(key), *ids], self._session_store.named(key)
        elif client is None and cwd not in self._folders_begun_in:
            self._folders_begun_in.add(cwd)
            earlier = self._session_store.headings(self._engine, str(cwd))
        session_id = next(it for it in ids if not self._session_store.find(it))
        heading = Heading(session_id, self._engine, str(cwd), entry=self._entry)
        advice = self._advice_on(earlier)
        notice = ev.Notice(level="info", code="other_sessions", text=advice) if advice else None
        return self._session_store.create(heading, [], client, key), notice

    async def open(self, session_id: str, cwd: Path) -> Journal:
        """An engine's own session gets a journal the first time."""
        if self._session_store.find(session_id) is None:
            history = await self._history(session_id, cwd)
            prompts = (event.prompt for event in history if isinstance(event, ev.RunStart) and event.prompt)
            title = next(map(title_of, prompts), None)
            return self._session_store.create(
                Heading(session_id, self._engine, str(cwd), title, time.time(), self._entry), history
            )
        journal = await self._session_store.open(session_id)
        journal.heading.cwd = str(cwd)  # Its folder may have been moved.
        if journal.state.handed_to is None:
            journal.state.switch_to(self._entry)
        return journal

    async def open_in_place(self, session_id: str) -> Journal:
        """For a change that needs no engine, and so neither a folder nor an entry."""
        if self._session_store.find(session_id):
            return await self._session_store.open(session_id)
        for folder in self._folders_listed | {working_folder()}:
            if any(it.id == session_id for it in await self._archived(folder)):
                return await self.open(session_id, folder)
        raise NoSuchSession(session_id)

    async def take_over(self, heading: Heading) -> None:
        """Make a session of another entry of this kind ours."""
        self._check_kind(heading)
        journal = await self._session_store.open(heading.id)
        try:
            journal.state.move_to(self._entry, lambda: self._session_store.count_runs(heading.id))
            journal.store_now([])
        finally:
            journal.close()

    def _is_ours(self, heading: Heading) -> bool:
        """Without an entry, only its kind is known, and no agent's answer could prove more."""
        return heading.engine == self._engine and heading.entry in (None, self._entry)

    def _check_kind(self, heading: Heading) -> None:
        if heading.engine != self._engine:
            name = (heading.entry or heading.engine).partition(":")[0]
            raise WrongPlace(f"That session is with the engine {name}. Open it with --engine {name}.")

    def _advice_on(self, headings: list[Heading]) -> str | None:
        """A changed command looks like a new entry, whose user would think the sessions lost."""
        prompted = [it for it in headings if it.title is not None]
        newest = next((it.entry for it in prompted if it.entry), None)
        if newest is None or any(it.entry == self._entry for it in prompted):
            return None
        return (
            f"Earlier sessions here belong to the engine {newest}, and this is {self._entry}. "
            f"{_IF_THE_SAME.format(f'--from {newest}')} {_WITH_FLAGS}"
        )

    def _key(self, name: str, cwd: Path) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, ascii([self._engine, str(cwd.resolve()), name])))

    def _second_id(self, key: str) -> str:
        return str(uuid.uuid5(uuid.NAMESPACE_URL, ascii([key, self._entry])))

    async def _history(self, session_id: str, cwd: Path) -> list[ev.Event]:
        is_deleted = session_id in self._session_store.deleted()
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
