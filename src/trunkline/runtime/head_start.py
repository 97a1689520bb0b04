"""Starts the engine of a gateway's first session, so that it loads while the gateway imports the rest.

An adapter allows this by having a module `head_start` beside its engine's. That module imports next to
nothing, and says how the engine of a new session will be started. If the session then starts it in any other
way, the early process is stopped, and has not been spoken to.
"""

import importlib
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from trunkline import plugins
from trunkline.config.api_keys import keys_over
from trunkline.config.model import Config, NamedEngine
from trunkline.runtime.engine_command import command_line, environment
from trunkline.wire.posix.process import EarlyProcess


class _AdaptersModule(Protocol):
    PROGRAM: str | None
    KEY_VARIABLES: tuple[str, ...]

    def command_for(
        self, argv: list[str], env: Mapping[str, str], cwd: Path, session_id: str
    ) -> tuple[list[str], Mapping[str, str]]: ...


class EarlyEngine(NamedTuple):
    cwd: Path
    session_id: str
    """For the new session in that folder."""
    process: EarlyProcess


def start_early(named: NamedEngine, config: Config, cwd: Path) -> EarlyEngine | None:
    """Raises ConfigError."""
    adapter = _module_of(named.kind)
    if adapter is None or (argv := command_line(named, adapter.PROGRAM)) is None:
        return None
    env, session_id = environment(named, config), str(uuid.uuid4())
    env |= keys_over(env, adapter.KEY_VARIABLES)
    argv, whole_env = adapter.command_for(argv, env, cwd, session_id)
    return EarlyEngine(cwd, session_id, EarlyProcess(argv, cwd, whole_env, role="engine"))


def _module_of(kind: str) -> _AdaptersModule | None:
    package, _, _ = plugins.module_of("engines", kind).rpartition(".")
    try:
        return importlib.import_module(f"{package}.head_start") if package else None
    except ImportError:
        return None
