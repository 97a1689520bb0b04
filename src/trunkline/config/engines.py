"""Finds the engine that `--engine` and `--engine-command` name."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trunkline.config.model import Config, ConfigError

if TYPE_CHECKING:
    from trunkline.config.entries import EngineConfig


@dataclass(frozen=True)
class NamedEngine:
    kind: str
    settings: EngineConfig | None
    command: list[str]
    """From --engine-command."""


def name_engine(config: Config, name: str, command: str | None, kinds: Collection[str]) -> NamedEngine:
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
    return NamedEngine(kind, settings, _split(command))


def _split(command: str | None) -> list[str]:
    try:
        words = shlex.split(command or "")
    except ValueError as error:
        raise ConfigError(f"--engine-command: {error}. Quote it as you would for a shell.") from None
    # The engine runs in the session's folder, but this path was typed from here.
    if words and os.sep in words[0]:
        words[0] = os.path.abspath(os.path.expanduser(words[0]))
    return words
