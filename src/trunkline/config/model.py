"""All the config files as one. Without a file, this costs no import of pydantic."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_config_path

from trunkline.wire.limits import Limits

if TYPE_CHECKING:
    from trunkline.config.entries import EngineConfig, Rule, ServerEntry


class ConfigError(Exception):
    """A mistake in a config file or a flag. The message names the cause and the cure."""


@dataclass
class Config:
    servers: dict[str, ServerEntry] = field(default_factory=dict)
    engines: dict[str, EngineConfig | ConfigError] = field(default_factory=dict)
    rules_by_file: list[list[Rule]] = field(default_factory=list)
    max_name_length: int = 64
    limits: Limits = field(default_factory=Limits)


def load_config(paths: Sequence[Path]) -> Config:
    """The user's own file, then `paths`, later files winning."""
    home = os.environ.get("TRUNKLINE_HOME")
    folder = Path(home) if home else user_config_path("trunkline")
    users = [path for name in ("config.json", "config.toml") if (path := folder / name).exists()]
    config = Config()
    for path in [*users, *paths]:
        from trunkline.config.files import merge_file

        merge_file(config, path)
    return config
