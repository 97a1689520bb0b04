"""Reads back the entry that `trunkline setup` wrote."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from trunkline.cli.doctor import programs
from trunkline.cli.doctor.finding import Finding
from trunkline.cli.setup.hosts import Host
from trunkline.config.entries import EngineConfig as Command
from trunkline.config.model import ConfigError
from trunkline.config.syntax import read_document
from trunkline.config.variables import Variables
from trunkline.events.record import describe


def read_entry(host: Host, path: Path) -> Command | None:
    """Raises ConfigError."""
    entry: Any = read_document(path) if os.path.exists(path) else {}
    for key in host.place_in(path):
        entry = entry.get(key) if isinstance(entry, dict) else None
    try:
        return None if entry is None else Command.model_validate(entry)
    except ValidationError as error:
        raise ConfigError(f"{path}: {describe(error)}. {rewrite(host)}") from None


def judge_entry(host: Host, entry: Command, if_sound: str) -> Finding:
    env = {**os.environ, **entry.env}
    return programs.unstartable(entry.command or "", Path.cwd(), env, rewrite(host)) or Finding(
        "ok", if_sound
    )


def environment_of(entry: Command) -> dict[str, str]:
    """Raises ConfigError."""
    return {name: Variables().expand_env_value(value) for name, value in entry.env.items()}


def rewrite(host: Host) -> str:
    return f"Run `trunkline setup {host.name} --write`, with the flags that you want."
