"""The one place where the parts are put together.

An editor waits for the handshake, which needs only the config. Sessions, the hub and the engine's adapter
are imported with the first session.
"""

from __future__ import annotations

import os
import shlex
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from trunkline.config.load import load_config
from trunkline.config.model import Config, ConfigError
from trunkline.wire.process import SpawnError, find_program
from trunkline.wire.scratch import scratch_folder

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

    from trunkline.config.entries import EngineConfig, ServerEntry
    from trunkline.hub.gate import Grants
    from trunkline.hub.hub import Hub
    from trunkline.hub.pool import Offer, ServerPool
    from trunkline.sessions.engine import Engine, EngineChoice
    from trunkline.sessions.session import Session

_OUR_TOKENS = ("TRUNKLINE_CLIENT_TOKEN", "TRUNKLINE_OPERATOR_TOKEN")
_LONGEST_NAME_THAT_MODELS_TAKE = 64


@dataclass(frozen=True)
class Options:
    engine: str | None = None
    engine_command: str | None = None
    config_files: tuple[Path, ...] = ()
    record: Path | None = None
    http: str | None = None


@dataclass(frozen=True)
class _NamedEngine:
    kind: str
    settings: EngineConfig | None
    command: list[str]
    """From --engine-command."""


class Gateway:
    def __init__(self, config: Config, options: Options, group: TaskGroup, scratch: Path) -> None:
        self.limits = config.limits
        self.options = options
        self._config = config
        self._engine = (
            _name_engine(config, options.engine, options.engine_command) if options.engine else None
        )
        self._group = group
        self._scratch = scratch
        self._grants: Grants = set()
        self._sessions: set[Session] = set()

    def open_session(self, cwd: Path, editors_servers: dict[str, ServerEntry]) -> Session:
        """Returns at once, while the servers and the engine start. Raises ConfigError without an engine."""
        from trunkline.sessions.recording import Recording
        from trunkline.sessions.session import Session

        choice = self._choice
        try:
            find_program(choice.argv[0], cwd, choice.env)
        except SpawnError as error:
            raise ConfigError(f"The engine's {error}. {choice.adapter.how_to_install}") from None
        session_id = str(uuid.uuid4())
        with ExitStack() as cleanup:
            folder = Path(tempfile.mkdtemp(prefix="", dir=self._scratch))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            recording = Recording(record / f"{session_id}.jsonl") if (record := self.options.record) else None
            hub = self._open_engines_hub(f"hub:{session_id}", cwd, editors_servers)
            session = Session(session_id, cwd, choice, hub, self.limits)
            if recording:
                session.tap(recording.write)
                cleanup.callback(recording.close)
            self._sessions.add(session)
            cleanup.callback(self._sessions.remove, session)
            self._group.start_soon(self._live, session, folder, cleanup.pop_all())
        return session

    def open_hub(self, source: str, offer: Offer, *, is_quiet: bool = False) -> Hub:
        """A hub for a client that calls tools itself, and so needs permission only where a rule says so."""
        from trunkline.hub.gate import Gate
        from trunkline.hub.hub import Hub, Naming

        config = self._config
        gate = Gate(config.rules_by_file, self._grants, offer.project, asks=False)
        naming = Naming(config.max_name_length, ())
        return Hub(source, config.servers, offer, self._pool, gate, naming, is_quiet=is_quiet)

    def login_to(self, server: str) -> Callable[[Callable[[str], None]], Awaitable[None]]:
        """`server` is a configured name or a URL. The result takes a function that prints to the user."""
        from trunkline.config.entries import BrokenServer, ServerConfig
        from trunkline.hub.pool import remote_of

        servers = self._config.servers
        by_url = (it for it in servers.values() if isinstance(it, ServerConfig) and it.url == server)
        is_url = server.startswith(("http://", "https://"))
        entry = servers.get(server) or next(by_url, ServerConfig(url=server if is_url else None))
        if isinstance(entry, BrokenServer):
            raise ConfigError(entry.reason)
        if (remote := remote_of(server, entry, self.limits)) is None:
            raise ConfigError(f"{server!r} is not a remote server. Give its URL, or its name and --config.")
        return partial(_installed("trunkline.tools")["login"].load(), remote)

    def close(self) -> None:
        self.close_sessions()
        if "_pool" in vars(self):
            self._pool.stop_all()

    def close_sessions(self) -> None:
        for session in self._sessions:
            session.close()

    @cached_property
    def _choice(self) -> EngineChoice:
        from trunkline.config.entries import EngineConfig
        from trunkline.sessions.engine import EngineChoice

        assert self._engine
        settings = self._engine.settings or EngineConfig()
        adapter: type[Engine] = _installed("trunkline.engines")[self._engine.kind].load()
        return EngineChoice(
            kind=self._engine.kind,
            adapter=adapter,
            argv=[*(self._engine.command or [settings.command or adapter.program]), *settings.args],
            env={name: value for name, value in os.environ.items() if name not in _OUR_TOKENS} | settings.env,
            call_limit_sec=settings.call_limit_sec or adapter.call_limit_sec,
            startup_timeout_sec=settings.startup_timeout_sec,
        )

    @cached_property
    def _pool(self) -> ServerPool:
        from trunkline.hub.pool import ServerPool

        return ServerPool(self._group, _installed("trunkline.tools")["connect"].load(), self.limits)

    def _open_engines_hub(self, source: str, project: Path, editors_servers: dict[str, ServerEntry]) -> Hub:
        from trunkline.config.entries import with_editors
        from trunkline.hub.gate import Gate
        from trunkline.hub.hub import Hub, Naming
        from trunkline.hub.pool import FolderAsRoot, Offer
        from trunkline.sessions.waiting import WAIT_CALL

        config = self._config
        room = _LONGEST_NAME_THAT_MODELS_TAKE - len(self._choice.adapter.tool_prefix)
        return Hub(
            source=source,
            entries=with_editors(config.servers, editors_servers),
            offer=Offer(project, FolderAsRoot(project)),
            pool=self._pool,
            gate=Gate(config.rules_by_file, self._grants, project, asks=True),
            naming=Naming(min(config.max_name_length, room), reserved=(WAIT_CALL,)),
        )

    async def _live(self, session: Session, folder: Path, cleanup: ExitStack) -> None:
        with cleanup:
            await session.live(folder, _installed("trunkline.tools")["endpoint"].load())


Front = Callable[[Gateway], Awaitable[None]]


def find_front(name: str) -> Front:
    front: Front = _installed("trunkline.fronts")[name].load()
    return front


@asynccontextmanager
async def open_gateway(options: Options) -> AsyncIterator[Gateway]:
    """Raises ConfigError. On the way out, waits until every engine and server has ended."""
    config = load_config(options.config_files)
    if options.record:
        try:
            options.record.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"--record {options.record}: {error.strerror}. Name a folder.") from None
    with scratch_folder() as scratch:
        async with anyio.create_task_group() as group:
            gateway = Gateway(config, options, group, scratch)
            try:
                yield gateway
            finally:
                gateway.close()


@cache
def _installed(group: str) -> EntryPoints:
    return entry_points(group=group)


def _name_engine(config: Config, name: str, command: str | None) -> _NamedEngine:
    kinds = _installed("trunkline.engines").names
    settings = config.engines.get(name)
    if isinstance(settings, ConfigError):
        raise settings
    kind = settings.kind if settings and settings.kind else name
    if kind not in kinds:
        if settings:
            known = ", ".join(sorted(kinds))
            raise ConfigError(f'The engine {name!r} needs a "kind" that is one of: {known}.')
        known = ", ".join(sorted({*kinds, *config.engines}))
        raise ConfigError(f"There is no engine {kind!r}. Give --engine one of: {known}.")
    return _NamedEngine(kind, settings, _split(command))


def _split(command: str | None) -> list[str]:
    try:
        words = shlex.split(command or "")
    except ValueError as error:
        raise ConfigError(f"--engine-command: {error}. Quote it as you would for a shell.") from None
    # The engine runs in the session's folder, but this path was typed from here.
    if words and os.sep in words[0]:
        words[0] = os.path.abspath(os.path.expanduser(words[0]))
    return words
