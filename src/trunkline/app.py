"""The one place where the parts are put together."""

import os
import shlex
import shutil
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from trunkline.config.files import load_config
from trunkline.config.model import Config, ConfigError, EngineConfig, ServerEntry
from trunkline.hub.gate import Gate, Grants
from trunkline.hub.hub import Hub, Naming
from trunkline.hub.pool import ServerPool
from trunkline.sessions.engine import Engine, EngineChoice, EngineError
from trunkline.sessions.recording import Recording
from trunkline.sessions.session import Session
from trunkline.sessions.waiting import WAIT_CALL
from trunkline.wire.process import SpawnError, find_program
from trunkline.wire.scratch import scratch_folder

_OUR_TOKENS = ("TRUNKLINE_CLIENT_TOKEN", "TRUNKLINE_OPERATOR_TOKEN")
_LONGEST_NAME_THAT_MODELS_TAKE = 64


@dataclass(frozen=True)
class Options:
    engine: str
    engine_command: str | None = None
    config_files: tuple[Path, ...] = ()
    record: Path | None = None


class Gateway:
    def __init__(
        self, config: Config, choice: EngineChoice, record: Path | None, group: TaskGroup, scratch: Path
    ):
        self.limits = config.limits
        self._config = config
        self._choice = choice
        self._record = record
        self._group = group
        self._scratch = scratch
        self._tools = entry_points(group="trunkline.tools")
        self._pool = ServerPool(group, self._tools["connect"].load(), config.limits.messages)
        self._grants: Grants = set()
        self._sessions: set[Session] = set()

    def open_session(self, cwd: Path, editors_servers: dict[str, ServerEntry]) -> Session:
        """Returns at once, while the servers and the engine start. Raises EngineError without an engine."""
        choice, config = self._choice, self._config
        try:
            find_program(choice.argv[0], cwd, choice.env)
        except SpawnError as error:
            raise EngineError(f"The engine's {error}. {choice.adapter.how_to_install}") from None
        session_id = str(uuid.uuid4())
        with ExitStack() as cleanup:
            folder = Path(tempfile.mkdtemp(prefix="", dir=self._scratch))
            cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            recording = Recording(self._record / f"{session_id}.jsonl") if self._record else None
            room = _LONGEST_NAME_THAT_MODELS_TAKE - len(choice.adapter.tool_prefix)
            hub = Hub(
                source=f"hub:{session_id}",
                entries=config.servers_with(editors_servers),
                project=cwd,
                pool=self._pool,
                gate=Gate(config.rules_by_file, self._grants, cwd),
                naming=Naming(min(config.max_name_length, room), reserved=(WAIT_CALL,)),
            )
            session = Session(session_id, cwd, choice, hub, config.limits)
            if recording:
                session.tap(recording.write)
                cleanup.callback(recording.close)
            self._sessions.add(session)
            cleanup.callback(self._sessions.remove, session)
            self._group.start_soon(self._live, session, folder, cleanup.pop_all())
        return session

    def close_sessions(self) -> None:
        for session in self._sessions:
            session.close()

    async def _live(self, session: Session, folder: Path, cleanup: ExitStack) -> None:
        with cleanup:
            await session.live(folder, self._tools["endpoint"].load())


Front = Callable[[Gateway], Awaitable[None]]


def find_front(name: str) -> Front:
    front: Front = entry_points(group="trunkline.fronts")[name].load()
    return front


@asynccontextmanager
async def open_gateway(options: Options) -> AsyncIterator[Gateway]:
    """Raises ConfigError. On the way out, waits until every engine and server has ended."""
    config = load_config(options.config_files)
    choice = _choose_engine(config, options)
    if options.record:
        try:
            options.record.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"--record {options.record}: {error.strerror}. Name a folder.") from None
    with scratch_folder() as scratch:
        async with anyio.create_task_group() as group:
            gateway = Gateway(config, choice, options.record, group, scratch)
            try:
                yield gateway
            finally:
                gateway.close_sessions()


def _choose_engine(config: Config, options: Options) -> EngineChoice:
    adapters = entry_points(group="trunkline.engines")
    settings = config.engines.get(options.engine) or EngineConfig.model_construct()
    if isinstance(settings, ConfigError):
        raise settings
    kind = settings.kind or options.engine
    if kind not in adapters.names:
        if options.engine in config.engines:
            known = ", ".join(sorted(adapters.names))
            raise ConfigError(f'The engine {options.engine!r} needs a "kind" that is one of: {known}.')
        known = ", ".join(sorted({*adapters.names, *config.engines}))
        raise ConfigError(f"There is no engine {kind!r}. Give --engine one of: {known}.")
    adapter: type[Engine] = adapters[kind].load()
    return EngineChoice(
        kind=kind,
        adapter=adapter,
        argv=[*(_split(options.engine_command) or [settings.command or adapter.program]), *settings.args],
        env={name: value for name, value in os.environ.items() if name not in _OUR_TOKENS} | settings.env,
        call_limit_sec=settings.call_limit_sec or adapter.call_limit_sec,
        startup_timeout_sec=settings.startup_timeout_sec,
    )


def _split(command: str | None) -> list[str]:
    try:
        words = shlex.split(command or "")
    except ValueError as error:
        raise ConfigError(f"--engine-command: {error}. Quote it as you would for a shell.") from None
    # The engine runs in the session's folder, but this path was typed from here.
    if words and os.sep in words[0]:
        words[0] = os.path.abspath(os.path.expanduser(words[0]))
    return words
