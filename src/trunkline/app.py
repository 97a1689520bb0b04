"""The gateway that fronts and commands are given, and the boundary for fast start-up.

An editor waits for the handshake, which needs only the config. So this file imports neither pydantic nor
the event union, and `Gateway` hands all real work to the two halves of `runtime`, which it imports in one
place each: `services` for the store and the hubs, and `session_manager` for sessions and their engine.
"""

from __future__ import annotations

import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    aclosing,
    asynccontextmanager,
    closing,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from msgspec import Struct

from trunkline import plugins, telemetry
from trunkline.config.errors import ConfigError
from trunkline.config.folders import working_folder
from trunkline.config.live import LiveConfig
from trunkline.config.model import Config, NamedEngine, name_engine
from trunkline.config.secrets import secrets_in, secrets_in_arguments
from trunkline.config.servers.wrap import Wrap
from trunkline.config.syntax import read_text
from trunkline.interfaces import audit
from trunkline.redaction import REDACTOR
from trunkline.runtime.handshakes import RememberedHandshake
from trunkline.wire.posix.process import EarlyProcess
from trunkline.wire.posix.scratch import Scratch
from trunkline.wire.tasks import Tasks

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from trunkline.config.oidc import OidcConfig
    from trunkline.events.record import Json
    from trunkline.interfaces.connection import Remote
    from trunkline.interfaces.engine import EngineLaunch, Opening
    from trunkline.interfaces.front import ClientServers, Coordination, SessionHeading
    from trunkline.interfaces.hub import ClientHub, ClientProfile, WrappedHub
    from trunkline.runtime.head_start import EarlyEngine
    from trunkline.runtime.services import Services
    from trunkline.runtime.sessions import SessionManager
    from trunkline.sessions.session import Session
    from trunkline.store.store import Store

log = logging.getLogger(__name__)


class Options(Struct, frozen=True):
    engine: str | None = None
    engine_command: str | None = None
    config_files: tuple[Path, ...] = ()
    record: Path | None = None
    max_name_length: int | None = None
    lazy: bool = False
    wrap: Wrap | None = None

    @property
    def names_engine(self) -> bool:
        return bool(self.engine or self.engine_command)


class Gateway:
    """`interfaces.front.Gateway` describes the methods that fronts use."""

    def __init__(self, live: LiveConfig, options: Options, group: TaskGroup, scratch: Scratch) -> None:
        self.live = live
        self.limits = live.config.limits
        self.options = options
        self.scratch = scratch
        self.started = time.time()
        self.front: str | None = None
        self.url: str | None = None
        self.exit_status = 0
        self._group = group
        self._services: Services | None = None
        self._session_manager: SessionManager | None = None
        self._early_engine: EarlyEngine | None = None
        self._tokens: tuple[Config, dict[str, str]] | None = None
        self._applied = live.config
        live.apply, live.warn = self._apply, self._warn
        if options.names_engine:
            self._name_engine()  # A mistake in a flag stops the gateway at once.
        if self.config.store:
            _ = self.store  # So does a missing extra.
        self._tasks = Tasks()
        self._tasks.supervise("keeping the temp folder", scratch.keep_fresh)

    @property
    def services(self) -> Services:
        if self._services is None:
            from trunkline.runtime.services import Services

            self._services = Services(
                self.live, self.limits, self._group, lambda: self.front, self.options.wrap, self.options.lazy
            )
        return self._services

    @property
    def session_manager(self) -> SessionManager:
        if self._session_manager is None:
            from trunkline.runtime.sessions import SessionManager

            self._session_manager = SessionManager(
                self.services, self.live, self._name_engine, self._group, self.scratch, self.options.record
            )
        return self._session_manager

    # The config and the flags.

    @property
    def config(self) -> Config:
        return self.live.config

    @property
    def working_folder(self) -> Path:
        return working_folder()

    @property
    def engine_kind(self) -> str:
        return self._name_engine().kind

    @property
    def engine_flag(self) -> str | None:
        return self.options.engine_command or self.options.engine

    @property
    def is_engine_an_agent(self) -> bool:
        return (engine := self._valid_engine()) is not None and engine.kind == "acp"

    @property
    def is_engine_ready_made(self) -> bool:
        return (engine := self._valid_engine()) is not None and engine.ready is not None

    def engine_launch(self) -> EngineLaunch:
        return self.session_manager.engine.launch()

    def engine_handshake(self, audience: str = "") -> Json | None:
        return RememberedHandshake(engine).recall(audience) if (engine := self._valid_engine()) else None

    def remember_handshake(self, answer: Json, audience: str) -> None:
        RememberedHandshake(self._name_engine()).keep(answer, audience)

    @property
    def is_wrap(self) -> bool:
        return self.options.wrap is not None

    @property
    def client_tokens(self) -> Mapping[str, str]:
        if self._tokens is None or self._tokens[0] is not self.config:
            self._tokens = self.config, {it.name: it.token_digest for it in self.config.clients.values()}
        return self._tokens[1]

    @property
    def oidc(self) -> OidcConfig | None:
        return self.config.oidc

    def groups_among(self, claimed: Collection[str]) -> set[str]:
        return self.config.groups_among(claimed)

    def set_holder(self, name: str, claimed: Collection[str] | None) -> None:
        self.services.hubs.set_holder(name, claimed)

    def on_config_read(self, react: Callable[[], None]) -> None:
        self.live.on_read = react

    def read_text(self, path: Path) -> str:
        return read_text(path)

    # The store and the hubs.

    @property
    def store(self) -> Store:
        return self.services.store

    @property
    def coordination(self) -> Coordination:
        return self.store.coordination

    def is_store_ready(self) -> bool:
        return self.store.ledger.is_ready()

    def open_client_hub(
        self, profile: ClientProfile, *, owner: str | None, is_quiet: bool, is_trial: bool
    ) -> ClientHub:
        return self.services.open_client_hub(profile, owner, is_quiet, is_trial)

    def knows_host(self, program: str) -> bool:
        from trunkline.config.hosts.known import host_calling_itself

        return host_calling_itself(program) is not None

    def open_wrapped_hub(self, profile: ClientProfile) -> WrappedHub:
        return self.services.open_wrapped_hub(profile)

    async def metrics(self) -> bytes:
        return await anyio.to_thread.run_sync(telemetry.scrape)

    def server_to_log_in_to(self, client: str | None, server: str) -> Remote:
        return self.services.hubs.server_to_log_in_to(client, server)

    def note_login(self, client: str | None) -> None:
        self.services.hubs.pool.note_login(client)

    def drain(self) -> None:
        self.services.hubs.admission.is_draining = True

    # Sessions.

    @property
    def sessions(self) -> Mapping[str, Session]:
        """The open ones, by id."""
        return self._session_manager.open_ones if self._session_manager else {}

    def start_engine_early(self, cwd: Path) -> Callable[[], None]:
        from trunkline.runtime.head_start import start_early

        if not (self._session_manager or self._early_engine):  # Later, there is nothing left to import.
            with suppress(ConfigError):  # It is reported when the session is opened.
                self._early_engine = start_early(self._name_engine(), self.config, cwd)
        return self._end_head_start

    def _end_head_start(self) -> None:
        early, self._early_engine = self._early_engine, None
        if early:
            self._group.start_soon(early.process.aclose)

    def open_session(
        self, cwd: Path, servers: ClientServers | None = None, opening: Opening | None = None
    ) -> Session:
        early = self._early_engine
        wanted_id = early.session_id if early and early.cwd == cwd else None
        return self.session_manager.create(cwd, servers, opening=opening, wanted_id=wanted_id)

    async def reopen_session(
        self, session_id: str, cwd: Path, servers: ClientServers | None = None, opening: Opening | None = None
    ) -> Session:
        return await self.session_manager.reopen(session_id, cwd, servers, opening=opening)

    async def fork_session(
        self, session_id: str, cwd: Path, servers: ClientServers, opening: Opening
    ) -> Session:
        return await self.session_manager.fork(session_id, cwd, servers, opening)

    async def rename_session(self, session_id: str, title: str) -> str:
        return await self.session_manager.rename(session_id, title)

    async def session(self, cwd: Path, session_id: str | None) -> Session:
        return await self.session_manager.by_id(cwd, session_id)

    async def client_session(self, cwd: Path, session_id: str | None, profile: ClientProfile) -> Session:
        return await self.session_manager.by_id(cwd, session_id, profile)

    async def named_session(self, name: str, cwd: Path, servers: ClientServers | None = None) -> Session:
        return await self.session_manager.by_name(name, cwd, servers)

    async def list_sessions(self, cwd: Path | None) -> Sequence[SessionHeading]:
        return await self.session_manager.index.headings(cwd)

    def check_engine_of(self, session_id: str) -> None:
        self.session_manager.index.check_engine(session_id)

    async def delete_session(self, session_id: str) -> None:
        await self.store.sessions.delete(session_id)

    def count_open_sessions(self) -> int:
        return sum(not it.is_closed for it in self.sessions.values())

    def close_sessions(self) -> None:
        for session in self.sessions.values():
            session.close()

    # Ending, and edits to the config.

    async def stop(self) -> None:
        """Tell every engine and server to end."""
        self.live.close()
        self._end_head_start()
        self.close_sessions()
        if self._services:
            await self._services.stop()

    def close(self) -> None:
        """Once they have ended."""
        self._tasks.cancel()
        if self._services:
            self._services.close()

    async def _apply(self, config: Config) -> None:
        REDACTOR.add(config.secrets)
        old, self._applied = self._applied, config
        if audit.listeners and config is not old:
            from trunkline.telemetry.auditing.config_changes import changes

            audit.note("config", **changes(old, config))
        if self._session_manager:
            self._session_manager.forget_engine()
        if self._services:
            await self._services.reconfigure(config)

    def _warn(self, text: str) -> None:
        log.warning("%s", text)
        if self._session_manager:
            self._session_manager.warn_of_config(text)

    def _valid_engine(self) -> NamedEngine | None:
        try:
            return self._name_engine()
        except ConfigError:  # It is reported when a session is opened.
            return None

    def _name_engine(self) -> NamedEngine:
        name, kinds = self.options.engine or self.config.engine, plugins.names("engines")
        return name_engine(self.config, name, self.options.engine_command, kinds)


Front = Callable[[Gateway], Awaitable[None]]


@asynccontextmanager
async def open_gateway(options: Options) -> AsyncIterator[Gateway]:
    """Raises ConfigError. On the way out, waits until every engine and server has ended."""
    wrap = options.wrap
    live = LiveConfig(options.config_files, options.max_name_length, wrap.name if wrap else None)
    REDACTOR.add(live.config.secrets)
    if wrap:
        REDACTOR.add([*secrets_in(wrap.env), *secrets_in_arguments(wrap.argv)])
        if reason := getattr(live.config.servers.get(wrap.name), "reason", None):
            raise ConfigError(reason)  # The entry may have been meant to hide tools.
    if options.record:
        try:
            options.record.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"--record {options.record}: {error.strerror}. Name a folder.") from None
    with closing(Scratch()) as scratch, ExitStack() as last:
        try:
            async with _head_start(options, live.config), anyio.create_task_group() as group:
                gateway = Gateway(live, options, group, scratch)
                last.callback(gateway.close)
                try:
                    yield gateway
                finally:
                    await gateway.stop()
        except BaseExceptionGroup as wrapped:  # A task group wraps what is raised inside it.
            inner = _unwrapped(wrapped)
            raise inner from inner.__cause__


def _head_start(options: Options, config: Config) -> AbstractAsyncContextManager[object]:
    """A wrap's server starts while the rest of the gateway is imported, unless it may be lazy."""
    if (wrap := options.wrap) is None:
        return nullcontext()
    start = getattr(config.servers.get(wrap.name), "start", None)
    is_lazy = start == "on_use" if start else options.lazy
    if is_lazy:
        return nullcontext()
    return aclosing(EarlyProcess(wrap.argv, working_folder(), wrap.env, "server"))


def _unwrapped(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
