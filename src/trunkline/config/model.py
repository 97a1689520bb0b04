"""All the config files as one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from trunkline.wire.limits import Limits

if TYPE_CHECKING:
    from trunkline.config.clients import NamedClient
    from trunkline.config.entries import EngineConfig, Rule, ServerEntry


DisclosurePolicy = Literal["never", "always", "auto"]


class ConfigError(Exception):
    """A mistake in a config file or a flag. The message names the cause and the cure."""


@dataclass(frozen=True)
class Retention:
    max_age_days: float = 90
    max_bytes: int = 1024**3
    key_hours: float = 24
    result_hours: float = 24


@dataclass(frozen=True)
class ContextSettings:
    """What is None depends on the client, or on its model's window."""

    disclosure: DisclosurePolicy | None = None
    cuts_results: bool | None = None
    result_chars: int | None = None
    max_items: int = 8
    window_tokens: int | None = None
    schema_chars: int | None = None
    instruction_chars: int | None = None
    instructions_file: str | None = None


@dataclass
class Config:
    servers: dict[str, ServerEntry] = field(default_factory=dict)
    engines: dict[str, EngineConfig | ConfigError] = field(default_factory=dict)
    engine: str = "openseek"
    rules_by_file: list[list[Rule]] = field(default_factory=list)
    clients: dict[str, NamedClient] = field(default_factory=dict)
    store: str | None = None
    max_name_length: int = 64
    limits: Limits = field(default_factory=Limits)
    secrets: list[str] = field(default_factory=list)
    """Written in the files, in entries that are broken or switched off too."""
    context: ContextSettings = field(default_factory=ContextSettings)
    retention: Retention = field(default_factory=Retention)
