"""The engines that a thread can be handed to, and the one that it is on when it is opened."""

import shutil
from collections.abc import Callable
from pathlib import Path

from trunkline import plugins
from trunkline.config.errors import ConfigError
from trunkline.config.live import LiveConfig
from trunkline.config.model import name_engine
from trunkline.config.ready_engines import READY_ENGINES
from trunkline.events.union import Notice
from trunkline.runtime.choose_engine import choose_engine
from trunkline.sessions.engines.choice import EngineChoice, EngineMenu
from trunkline.store.journal import SessionState
from trunkline.wire.posix.process import SpawnError, find_program


def check_installed(choice: EngineChoice, cwd: Path) -> None:
    try:
        find_program(choice.argv[0], cwd, choice.env)
    except SpawnError as error:
        raise ConfigError(f"The engine's {error}. {choice.how_to_install}") from None


def menu_for(home: EngineChoice, live: LiveConfig, cwd: Path, *, is_fixed: bool) -> EngineMenu:
    """It `is_fixed` for an MCP client, which may run only the engine that the operator offers."""
    programs = {it: it for it in plugins.names("engines")} | {
        name: it.program for name, it in READY_ENGINES.items()
    }
    installed = [] if is_fixed else [name for name, program in programs.items() if shutil.which(program)]

    def names() -> list[str]:
        configured = (name for name, it in live.config.engines.items() if not isinstance(it, ConfigError))
        return [home.name, *(() if is_fixed else sorted({*configured, *installed} - {home.name}))]

    def find(name: str) -> EngineChoice:
        config, choice = live.config, home
        if name != home.name:
            if is_fixed:
                raise ConfigError("An MCP client cannot change the engine.")
            if name not in programs and name not in config.engines:
                raise ConfigError(f"There is no engine {name[:100]!r}. Give one of: {', '.join(names())}.")
            choice = choose_engine(name_engine(config, name, None, plugins.names("engines")), config)
        check_installed(choice, cwd)
        return choice

    return EngineMenu(home, names, find)


def engine_at_opening(
    menu: EngineMenu, state: SessionState, count_runs: Callable[[], int]
) -> tuple[EngineChoice, Notice | None]:
    """A thread stays with the engine that it was handed to, for as long as that one is there."""
    if (name := state.handed_to) is None:
        return menu.home, None
    try:
        choice = menu.find(name)
        text = f"This thread is on {name}. `/engine {menu.home.name}` takes it back."
        notice = Notice(level="info", code="engine_changed", text=text)
    except ConfigError as error:
        choice, state.handed_to = menu.home, None
        text = f"This thread was on {name}, and is back on {choice.name}. {error}"
        notice = Notice(level="warning", code="engine_changed", text=text)
    if state.used_by != choice.entry:
        state.hand_to(choice.entry, count_runs())
    return choice, notice
