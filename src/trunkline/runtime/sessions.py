"""Opens a gateway's sessions: gives each its journal, its hub and its folder, and runs it until it ends."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from anyio.abc import TaskGroup

from trunkline import plugins
from trunkline.config.entries import ServerConfig, ServerEntry
from trunkline.config.errors import ConfigError
from trunkline.config.live import LiveConfig
from trunkline.config.model import NamedEngine
from trunkline.events import forms
from trunkline.events.commands import CommandRefused
from trunkline.events.union import Event, Notice
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.hub.context.hub_tools import HubTools
from trunkline.hub.context.results import Results
from trunkline.hub.registry import ForEngine
from trunkline.interfaces.engine import EngineError, Opening
from trunkline.interfaces.errors import NoSuchSession
from trunkline.interfaces.front import ClientServers
from trunkline.interfaces.hub import ClientProfile
from trunkline.redaction import REDACTOR
from trunkline.runtime.choose_engine import choose_engine
from trunkline.runtime.client_servers import entries_for
from trunkline.runtime.engine_menu import check_installed, engine_at_opening, menu_for
from trunkline.runtime.services import Services
from trunkline.sessions.engines.choice import EngineChoice
from trunkline.sessions.forks import copy_for_fork
from trunkline.sessions.recovery import recover
from trunkline.sessions.session import Session
from trunkline.sessions.settings import give_title, users_title
from trunkline.sessions.stored import SessionIndex
from trunkline.sessions.stream import Recording
from trunkline.sessions.tools.wait_call import WAIT_CALL
from trunkline.store.journal import Journal
from trunkline.store.store import Store
from trunkline.wire.posix import descriptors
from trunkline.wire.posix.scratch import Scratch

_DESCRIPTORS_FOR_A_SESSION = 20


class SessionManager:
    """Whatever opens a session may raise ConfigError or StoreError.

    A session that is given the `profile` of a client's hub shares that hub's servers.
    """

    def __init__(
        self,
        services: Services,
        live: LiveConfig,
        name_engine: Callable[[], NamedEngine],
        group: TaskGroup,
        scratch: Scratch,
        record: Path | None,
    ) -> None:
        self.open_ones: dict[str, Session] = {}
        self._services = services
        self._live = live
        self._name_engine = name_engine
        self._group = group
        self._scratch = scratch
        self._record = record
        self._engine: EngineChoice | None = None
        self._index: SessionIndex | None = None

    @property
    def engine(self) -> EngineChoice:
        if self._engine is None:
            self._engine = choose_engine(self._name_engine(), self._live.config)
        return self._engine

    @property
    def index(self) -> SessionIndex:
        if self._index is None:
            engine = self.engine
            archive_type = engine.adapter.archive
            archive = archive_type(engine.argv, engine.env, self._services.limits) if archive_type else None
            self._index = SessionIndex(self._services.store.sessions, engine.kind, archive, engine.entry)
        return self._index

    def forget_engine(self) -> None:
        """The next session takes its engine from the config anew. Open sessions keep theirs."""
        self._engine = self._index = None

    def create(
        self,
        cwd: Path,
        servers: ClientServers | None = None,
        name: str | None = None,
        profile: ClientProfile | None = None,
        opening: Opening | None = None,
        wanted_id: str | None = None,
    ) -> Session:
        entries = entries_for(servers, cwd)
        self._check_can_start(cwd)
        journal, advice = self.index.create(cwd, name, profile.client if profile else None, wanted_id)
        session = self._start(journal, entries, profile, opening)
        if advice:
            session.notify(advice)
        return session

    async def reopen(
        self,
        session_id: str,
        cwd: Path,
        servers: ClientServers | None = None,
        profile: ClientProfile | None = None,
        opening: Opening | None = None,
    ) -> Session:
        """Also raises EngineError, for a session of the engine's own."""
        entries = entries_for(servers, cwd)
        heading = self._services.store.sessions.find(session_id)
        self._check_can_start(cwd, is_handed_over=bool(heading and heading.handed_to))
        self.index.check(session_id, cwd)
        if session := self.open_ones.get(session_id):
            session.save()
            session.close()
        _redact_secrets_of(entries)
        return self._start(await self.index.open(session_id, cwd), entries, profile, opening)

    async def fork(self, session_id: str, cwd: Path, servers: ClientServers, opening: Opening) -> Session:
        """Also raises CommandRefused, and EngineError for a session of the engine's own."""
        entries, store = entries_for(servers, cwd), self._services.store
        self._check_can_start(cwd)
        self.index.check_engine(session_id)
        if session := self.open_ones.get(session_id):
            session.save()
        _redact_secrets_of(entries)
        if store.sessions.find(session_id) is None:
            (await self.index.open(session_id, cwd)).close()
        return self._start(copy_for_fork(store, session_id, cwd, self.engine), entries, None, opening)

    async def rename(self, session_id: str, title: str) -> str:
        """Also raises CommandRefused, and EngineError for a session of the engine's own."""
        if not (title := users_title(title)):
            raise CommandRefused("The title is empty. Give it some text.")
        self.index.check_engine(session_id)
        if (session := self.open_ones.get(session_id)) and not session.is_closed:
            session.rename(title)
        else:
            with closing(await self.index.open_in_place(session_id)) as journal:
                give_title(journal, title)
        return title

    async def by_id(self, cwd: Path, session_id: str | None, profile: ClientProfile | None = None) -> Session:
        """The user may give the start of an id. A client, which has a `profile`, gets only its own."""
        if not session_id:
            return self.create(cwd, profile=profile)
        stored = self._services.store.sessions
        if profile is None:
            session_id = stored.whole_id(session_id)
        elif stored.client_of(session_id) != profile.client:
            raise NoSuchSession(session_id)
        try:
            return await self.reopen(session_id, cwd, profile=profile)
        except EngineError as error:
            raise ConfigError(str(error)) from None

    async def by_name(self, name: str, cwd: Path, servers: ClientServers | None) -> Session:
        if session_id := self.index.find_named(name, cwd):
            return await self.reopen(session_id, cwd, servers)
        return self.create(cwd, servers, name)

    def warn_of_config(self, text: str) -> None:
        for session in self.open_ones.values():
            session.notify(Notice(level="warning", code="config", text=text))

    def _check_can_start(self, cwd: Path, *, is_handed_over: bool = False) -> None:
        if shortage := descriptors.lack_of(_DESCRIPTORS_FOR_A_SESSION):
            raise ConfigError(f"No session can be opened: {shortage}.")
        if not is_handed_over:
            check_installed(self.engine, cwd)

    def _start(
        self,
        journal: Journal,
        servers: dict[str, ServerEntry],
        profile: ClientProfile | None,
        opening: Opening | None,
    ) -> Session:
        session_id, store = journal.heading.id, self._services.store
        with ExitStack() as cleanup:
            cleanup.callback(journal.close)
            state = journal.state
            ledger_scope = LedgerScope(store.ledger, session_id, state.client, forked_from=state.forked_from)
            # Only an editor names folders, so for any other client they stay as they were.
            opening = opening or Opening(tuple(map(Path, state.folders or ())))
            if (folders := list(map(str, opening.folders)) or None) != state.folders:
                state.folders = folders
                journal.store_now([])
            menu = menu_for(self.engine, self._live, Path(journal.heading.cwd), is_fixed=profile is not None)
            engine, notice = engine_at_opening(menu, state, lambda: store.sessions.count_runs(session_id))
            past = recover(store.sessions.events(session_id), ledger_scope)
            if past.ending:
                journal.state.missed += past.missed
                journal.store_now(past.ending)
            folder = cleanup.enter_context(self._scratch.subfolder())
            recording = Recording(self._record, session_id) if self._record else None
            asks = forms.WITH_URLS if opening.opens_urls else forms.CAPABILITIES
            profile = profile or ClientProfile.rooted_at(Path(journal.heading.cwd), asks, opening.folders)
            tools = self._open_hub(session_id, ledger_scope, servers, profile, engine)
            session = Session(journal, past, store.sessions, engine, menu, tools, self._services.limits)
            session.opening = opening
            self.open_ones[session_id] = session
            if recording:
                session.tap(recording.write)
                cleanup.callback(recording.close)
            if notice:
                session.notify(notice)
            self._group.start_soon(self._run, session, folder, cleanup.pop_all())
        return session

    def _open_hub(
        self,
        session_id: str,
        ledger_scope: LedgerScope,
        servers: dict[str, ServerEntry],
        profile: ClientProfile,
        engine: EngineChoice,
    ) -> HubTools:
        for_engine = ForEngine(ledger_scope, servers, engine.longest_tool_name, (WAIT_CALL,))
        hub = self._services.hubs.open(f"hub:{session_id}", profile, for_engine)
        return HubTools(
            hub,
            Results(self._services.store.results, session_id),
            for_engine=True,
            most_tools=engine.most_hub_tools,
            is_users_cap=engine.is_users_cap,
        )

    async def _run(self, session: Session, folder: Callable[[], Path], cleanup: ExitStack) -> None:
        with cleanup:
            await session.live(folder, plugins.load("tools", "endpoint"))
        if self.open_ones.get(session.id) is session:
            del self.open_ones[session.id]


def _redact_secrets_of(entries: dict[str, ServerEntry]) -> None:
    """An engine's own session is copied to the store before the servers start."""
    for entry in entries.values():
        REDACTOR.add(entry.secrets() if isinstance(entry, ServerConfig) else ())


def stored_events(store: Store, session_id: str) -> Iterator[Event]:
    """With what the session will add when it is next opened: the end of a run cut short, and new findings."""
    is_open = store.sessions.is_open(session_id)
    stored = list(store.sessions.events(session_id))
    yield from stored
    if not is_open:
        past = recover(stored, LedgerScope(store.ledger, session_id))
        yield from past.ending
        yield from (finding for _, finding in past.doubts.news_in(past.found))
