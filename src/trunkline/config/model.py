"""All the config files as one, and the engine in it that the flags name."""

from __future__ import annotations

import os
import shlex
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct, field
from msgspec.structs import asdict

from trunkline.config.errors import ConfigError
from trunkline.config.folders import working_folder
from trunkline.config.ready_engines import READY_ENGINES, ReadyEngine
from trunkline.config.siblings import Siblings
from trunkline.wire.limits import Limits

if TYPE_CHECKING:
    from trunkline.config.entries import EngineConfig, NamedClient, Rule, ServerEntry
    from trunkline.config.hosts.originals import Originals
    from trunkline.config.hosts.permissions import HostSettings, Origin
    from trunkline.config.oidc import GroupEntry, OidcConfig


DisclosurePolicy = Literal["never", "always", "auto"]
_SOURCES = ("files", "hosts", "origins", "originals", "siblings")
Documents = dict[Path, dict[str, Any]]
"""Each file as it was parsed, later ones winning."""


class Retention(Struct, frozen=True):
    max_age_days: float = 90
    max_bytes: int = 1024**3
    key_hours: float = 24
    result_hours: float = 24
    shared_age_days: float | None = None
    """For PostgreSQL, where it is not `max_age_days`."""


class ContextSettings(Struct, frozen=True):
    """What is None depends on the client, or on its model's window."""

    disclosure: DisclosurePolicy | None = None
    cuts_results: bool | None = None
    result_chars: int | None = None
    max_items: int = 8
    window_tokens: int | None = None
    schema_chars: int | None = None
    instruction_chars: int | None = None
    instructions_file: str | None = None


class Config(Struct):
    servers: dict[str, ServerEntry] = field(default_factory=dict)
    engines: dict[str, EngineConfig | ConfigError] = field(default_factory=dict)
    engine: str = "openseek"
    rules_by_file: list[list[Rule]] = field(default_factory=list)
    clients: dict[str, NamedClient] = field(default_factory=dict)
    oidc: OidcConfig | None = None
    groups: dict[str, GroupEntry] = field(default_factory=dict)
    store: str | None = None
    audit: Path | None = None
    max_name_length: int = 64
    limits: Limits = field(default_factory=Limits)
    secrets: list[str] = field(default_factory=list)
    """Written in the files, in entries that are broken or switched off too."""
    env_files: list[Path] = field(default_factory=list)
    context: ContextSettings = field(default_factory=ContextSettings)
    retention: Retention = field(default_factory=Retention)
    # Where the settings came from, and what the files so far have said, for merging the next.
    files: list[Path] = field(default_factory=list)
    hosts: dict[str, HostSettings] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    originals: Originals | None = None
    siblings: Siblings = field(default_factory=Siblings)

    def settings(self) -> dict[str, object]:
        """What an edit can change, in a form that can be compared."""
        engines = {name: str(it) if isinstance(it, Exception) else it for name, it in self.engines.items()}
        return {key: it for key, it in asdict(self).items() if key not in _SOURCES} | {"engines": engines}

    @property
    def names_clients(self) -> bool:
        return bool(self.clients or self.oidc)

    def groups_among(self, claimed: Collection[str]) -> set[str]:
        """Those that count for a holder. If `*` counted beside others, it would lift their restrictions."""
        return self.groups.keys() & claimed or self.groups.keys() & {"*"}


class NamedEngine(Struct, frozen=True):
    name: str
    kind: str
    settings: EngineConfig | None
    command: list[str]
    """From --engine-command."""
    ready: ReadyEngine | None = None


def name_engine(config: Config, name: str, command: str | None, kinds: Collection[str]) -> NamedEngine:
    settings = config.engines.get(name)
    if isinstance(settings, ConfigError):
        raise settings
    kind = settings.kind if settings and settings.kind else name
    if kind not in kinds and kind in READY_ENGINES:
        return NamedEngine(name, "acp", settings, _split(command), READY_ENGINES[kind])
    if kind not in kinds:
        if settings:
            known = ", ".join(sorted({*kinds, *READY_ENGINES}))
            raise ConfigError(f'The engine {name!r} needs a "kind" that is one of: {known}.')
        known = ", ".join(sorted({*kinds, *READY_ENGINES, *config.engines}))
        raise ConfigError(f"There is no engine {kind!r}. Give --engine one of: {known}.")
    return NamedEngine(name, kind, settings, _split(command))


def _split(command: str | None) -> list[str]:
    try:
        words = shlex.split(command or "")
    except ValueError as error:
        raise ConfigError(f"--engine-command: {error}. Quote it as you would for a shell.") from None
    # The engine runs in the session's folder, but this path was typed from here.
    if words and os.sep in words[0]:
        words[0] = os.path.normpath(working_folder() / os.path.expanduser(words[0]))
    return words
