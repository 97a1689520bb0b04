"""The one place where the parts are put together.

An editor waits for the handshake, which needs only the config. Sessions, the hub and the engine's adapter
are imported with the first session.
"""

from __future__ import annotations

import asyncio
import logging
import shutil
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import anyio

from trunkline import plugins
from trunkline.config.engines import NamedEngine, name_engine
from trunkline.config.folders import state_folder
from trunkline.config.live import LiveConfig
from trunkline.config.model import Config, ConfigError
from trunkline.wire.process import SpawnError, find_program
from trunkline.wire.scratch import scratch_folder

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from trunkline.config.entries import ServerEntry
    from trunkline.events.union import Event
    from trunkline.hub.booking import Books
    from trunkline.hub.context.toolbox import Toolbox
    from trunkline.hub.hub import Hub
    from trunkline.hub.hubs import Hubs
    from trunkline.hub.pool import Offer
    from trunkline.sessions.catalogue import Catalogue
    from trunkline.sessions.engine import EngineChoice
    from trunkline.sessions.session import Session
    from trunkline.store.journal import Journal
    from trunkline.store.store import Store

log = logging.getLogger(__name__)

_Servers: TypeAlias = "dict[str, ServerEntry] | None"
"""A client's own servers, besides the configured ones."""
_LONGEST_NAME_THAT_MODELS_TAKE = 64


@dataclass(frozen=True)
class Options:
    engine: str | None = None
    engine_command: str | None = None
    config_files: tuple[Path, ...] = ()
    record: Path | None = None
    http: str | None = None
    max_name_length: int | None = None

    @property
    def names_engine(self) -> bool:
        return bool(self.engine or self.engine_command)


class Gateway:
    def __init__(self, live: LiveConfig, options: Options, group: TaskGroup, scratch: Path) -> None:
        self.live = live
        self.limits = live.config.limits
        self.options = options
        self.scratch = scratch
        self.started = time.time()
        self.front: str | None = None
        self.url: str | None = None
        live.apply, live.warn = self._apply, self._warn
        if options.names_engine:
            self._name_engine()  # A mistake in a flag stops the gateway at once.
        if self.config.store:
            _ = self.store  # So does a missing extra.
        self._group = group
        self.sessions: dict[str, Session] = {}
        self._pruning: asyncio.Task[None] | None = None

    @property
    def config(self) -> Config:
        return self.live.config

    def open_session(
        self,
        cwd: Path,
        servers: _Servers = None,
        *,
        session_id: str | None = None,
        offer: Offer | None = None,
    ) -> Session:
        """Returns at once, while the servers and the engine start. Raises ConfigError or StoreError.

        With the `offer` of a client's hub, it shares that hub's servers.
        """
        from trunkline.store.journal import Heading

        self._check_engine(cwd)
        heading = Heading(session_id or str(uuid.uuid4()), self.engine.kind, str(cwd))
        return self._start(
            self.store.shelf.create(heading, [], offer.client if offer else None), servers or {}, offer
        )

    async def reopen_session(
        self, session_id: str, cwd: Path, servers: _Servers = None, *, offer: Offer | None = None
    ) -> Session:
        """Closes it first if it is open here. Also raises EngineError, for a session of the engine's own."""
        from trunkline.config.entries import ServerConfig
        from trunkline.store.redaction import REDACTOR

        self._check_engine(cwd)
        self.catalogue.check(session_id, cwd)
        if session := self.sessions.get(session_id):
            session.save()
            session.close()
        for entry in (servers or {}).values():  # An engine's own session is copied before they start.
            REDACTOR.add(entry.secrets() if isinstance(entry, ServerConfig) else ())
        return self._start(await self.catalogue.open(session_id, cwd), servers or {}, offer)

    async def session(self, cwd: Path, session_id: str | None, offer: Offer | None = None) -> Session:
        """That stored session, or else a new one. Raises ConfigError or StoreError.

        The user may give the start of an id. A client, which has an `offer`, gets only its own sessions.
        """
        from trunkline.sessions.engine import EngineError
        from trunkline.store.errors import NoSuchSession

        if not session_id:
            return self.open_session(cwd, offer=offer)
        shelf = self.store.shelf
        if offer and shelf.client_of(session_id) != offer.client:
            raise NoSuchSession(session_id)
        try:
            return await self.reopen_session(
                session_id if offer else shelf.whole_id(session_id), cwd, offer=offer
            )
        except EngineError as error:
            raise ConfigError(str(error)) from None

    async def named_session(self, name: str, cwd: Path, servers: _Servers = None) -> Session:
        """The session that a client knows by a name of its own, which is begun if need be.

        The name is not its id, since the client may be a gateway with the same store.
        """
        session_id = str(uuid.uuid5(uuid.NAMESPACE_URL, ascii([self.engine.kind, str(cwd.resolve()), name])))
        if self.store.shelf.find(session_id):
            return await self.reopen_session(session_id, cwd, servers)
        return self.open_session(cwd, servers, session_id=session_id)

    def open_hub(self, source: str, offer: Offer, *, is_quiet: bool = False) -> Hub:
        """A hub for a client that calls tools itself."""
        return self._hubs.open(source, offer, is_quiet=is_quiet)

    @property
    def open_hubs(self) -> list[Hub]:
        return list(self._hubs.open_ones) if "_hubs" in vars(self) else []

    def toolbox(self, hub: Hub, owner: str | None = None) -> Toolbox:
        from trunkline.hub.context.results import Results
        from trunkline.hub.context.toolbox import Toolbox

        session = hub.books.session
        results = Results(self.store.results, session or owner or hub.roster.source)
        cap = self.engine.max_tools if session else None
        room = cap and cap - 1  # Less one for `wait_call`.
        return Toolbox(hub, results, for_engine=session is not None, most_tools=room)

    def login_to(self, server: str) -> Callable[[Callable[[str], None]], Awaitable[None]]:
        """`server` is a configured name or a URL. The result takes a function that prints to the user."""
        from trunkline.config.entries import BrokenServer, ServerConfig
        from trunkline.hub.pool import remote_of

        servers = self.config.servers
        by_url = (it for it in servers.values() if isinstance(it, ServerConfig) and it.url == server)
        is_url = server.startswith(("http://", "https://"))
        entry = servers.get(server) or next(by_url, ServerConfig(url=server if is_url else None))
        if isinstance(entry, BrokenServer):
            raise ConfigError(entry.reason)
        if (remote := remote_of(server, entry, self.limits)) is None:
            raise ConfigError(f"{server!r} is not a remote server. Give its URL, or its name and --config.")
        return partial(plugins.load("tools", "login"), remote)

    def close(self) -> None:
        self.close_sessions()
        if "_hubs" in vars(self):
            self._hubs.pool.stop_all()

    def drain(self) -> None:
        """Refuse clients' new calls. A session's engine may finish its run."""
        self._hubs.admission.is_draining = True

    async def settle(self) -> None:
        if "store" in vars(self):
            with anyio.CancelScope(shield=True):
                await self.store.ledger.settle()

    def close_sessions(self) -> None:
        for session in self.sessions.values():
            session.close()

    def close_store(self) -> None:
        if self._pruning:
            self._pruning.cancel()
        if "store" in vars(self):
            self.store.close()

    @cached_property
    def store(self) -> Store:
        from trunkline.store.store import Store

        return Store(state_folder(), self.config.retention, self.config.store)

    @cached_property
    def catalogue(self) -> Catalogue:
        from trunkline.sessions.catalogue import Catalogue

        engine = self.engine
        kind = engine.adapter.archive
        archive = kind(engine.argv, engine.env, self.limits) if kind else None
        return Catalogue(self.store.shelf, engine.kind, archive)

    @cached_property
    def engine(self) -> EngineChoice:
        from trunkline.engine_choice import choose_engine

        return choose_engine(self._name_engine(), self.config)

    @cached_property
    def _hubs(self) -> Hubs:
        from trunkline.hub.hubs import Hubs
        from trunkline.hub.pool import ServerPool

        # Only a gateway that adds to the store prunes it.
        self._pruning = asyncio.create_task(self.store.keep_pruned())
        pool = ServerPool(self._group, plugins.load("tools", "connect"), self.limits)
        return Hubs(self.config, self.store, pool)

    async def _apply(self, config: Config) -> None:
        """Open sessions keep their engine."""
        _keep_secret(config.secrets)
        for stale in ("engine", "catalogue"):
            vars(self).pop(stale, None)
        if "_hubs" in vars(self):
            await self._hubs.reconfigure(config)

    def _warn(self, text: str) -> None:
        from trunkline.events.union import Notice

        log.warning("%s", text)
        for session in self.sessions.values():
            session.notify(Notice(level="warning", code="config", text=text))

    def _name_engine(self) -> NamedEngine:
        name, kinds = self.options.engine or self.config.engine, plugins.names("engines")
        return name_engine(self.config, name, self.options.engine_command, kinds)

    def _check_engine(self, cwd: Path) -> None:
        try:
            find_program(self.engine.argv[0], cwd, self.engine.env)
        except SpawnError as error:
            raise ConfigError(f"The engine's {error}. {self.engine.adapter.how_to_install}") from None

    def _start(
        self, journal: Journal, editors_servers: dict[str, ServerEntry], offer: Offer | None
    ) -> Session:
        from trunkline.hub.booking import Books
        from trunkline.sessions.recording import Recording
        from trunkline.sessions.recovery import recover
        from trunkline.sessions.session import Session

        session_id, shelf = journal.heading.id, self.store.shelf
        with ExitStack() as cleanup:
            cleanup.callback(journal.close)
            books = Books(self.store.ledger, session_id, journal.state.client)
            past = recover(shelf.events(session_id), books)
            if past.ending:
                journal.state.missed += past.missed
                journal.store_now(past.ending)
            folder = Path(tempfile.mkdtemp(prefix="", dir=self.scratch))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            recording = Recording(record, session_id) if (record := self.options.record) else None
            hub = self._open_engines_hub(books, Path(journal.heading.cwd), editors_servers, offer)
            session = self.sessions[session_id] = Session(
                journal, past, shelf, self.engine, self.toolbox(hub), self.limits
            )
            if recording:
                session.tap(recording.write)
                cleanup.callback(recording.close)
            self._group.start_soon(self._live, session, folder, cleanup.pop_all())
        return session

    def _open_engines_hub(
        self, books: Books, project: Path, editors_servers: dict[str, ServerEntry], offer: Offer | None
    ) -> Hub:
        from trunkline.hub.hubs import ForEngine
        from trunkline.hub.pool import Offer
        from trunkline.sessions import forms
        from trunkline.sessions.waiting import WAIT_CALL

        room = _LONGEST_NAME_THAT_MODELS_TAKE - len(self.engine.adapter.tool_prefix)
        offer = offer or Offer.rooted_at(project, forms.CAPABILITIES)
        return self._hubs.open(
            f"hub:{books.session}", offer, ForEngine(books, editors_servers, room, (WAIT_CALL,))
        )

    async def _live(self, session: Session, folder: Path, cleanup: ExitStack) -> None:
        with cleanup:
            await session.live(folder, plugins.load("tools", "endpoint"))
        if self.sessions.get(session.id) is session:
            del self.sessions[session.id]


Front = Callable[[Gateway], Awaitable[None]]


@asynccontextmanager
async def open_gateway(options: Options) -> AsyncIterator[Gateway]:
    """Raises ConfigError. On the way out, waits until every engine and server has ended."""
    live = LiveConfig(options.config_files, options.max_name_length)
    _keep_secret(live.config.secrets)
    if options.record:
        try:
            options.record.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"--record {options.record}: {error.strerror}. Name a folder.") from None
    with scratch_folder() as scratch, ExitStack() as last:
        try:
            async with anyio.create_task_group() as group:
                gateway = Gateway(live, options, group, scratch)
                last.callback(gateway.close_store)
                try:
                    yield gateway
                finally:
                    gateway.close()
                    await gateway.settle()
        except BaseExceptionGroup as wrapped:  # A task group wraps what is raised inside it.
            inner = _unwrapped(wrapped)
            raise inner from inner.__cause__


def stored_events(store: Store, session_id: str) -> Iterator[Event]:
    """A run that was cut short ends as it will when the session is next opened."""
    from trunkline.hub.booking import Books
    from trunkline.sessions.recovery import recover

    is_open = store.shelf.is_open(session_id)
    stored = list(store.shelf.events(session_id))
    yield from stored
    if not is_open:
        yield from recover(stored, Books(store.ledger, session_id)).ending


def _keep_secret(secrets: list[str]) -> None:
    if secrets:
        from trunkline.store.redaction import REDACTOR

        REDACTOR.add(secrets)


def _unwrapped(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
