"""The engine that the user chose, and the environment of its next process, with any key saved since."""

import os
from collections.abc import Callable, Mapping

from msgspec import Struct

from trunkline.config.api_keys import keys_over, saved_keys
from trunkline.config.ready_engines import ReadyEngine
from trunkline.events.record import Json
from trunkline.interfaces.engine import Engine, EngineLaunch
from trunkline.redaction import REDACTOR

_LONGEST_NAME_THAT_MODELS_TAKE = 64


class EngineChoice(Struct, frozen=True):
    """An adapter, with the user's settings for it."""

    name: str
    kind: str
    entry: str
    """What its sessions are stored under."""
    adapter: type[Engine]
    how_to_install: str
    ready: ReadyEngine | None
    argv: list[str]
    env: Mapping[str, str]
    call_limit_sec: float | None
    max_tools: int | None
    is_users_cap: bool
    startup_timeout_sec: float
    remember_handshake: Callable[[Json, str], None]

    def launch(self) -> EngineLaunch:
        interactive = None
        if self.ready and self.ready.logs_in_interactively:
            interactive = [it for it in self.argv if it not in self.ready.args]
        return EngineLaunch(self.argv, self.env, self.startup_timeout_sec, interactive)

    @property
    def title(self) -> str:
        """What messages call it. A bare protocol's name would not say which program is meant."""
        is_a_protocol = self.name == self.kind and not self.adapter.has_default_command
        return os.path.basename(self.argv[0]) if is_a_protocol else self.name

    @property
    def longest_tool_name(self) -> int:
        return _LONGEST_NAME_THAT_MODELS_TAKE - len(self.adapter.tool_prefix)

    @property
    def most_hub_tools(self) -> int | None:
        return self.max_tools and self.max_tools - 1  # Less one for `wait_call`.

    def keys_to_add(self) -> dict[str, str]:
        """The saved ones that count. The user may have logged in since the last start."""
        keys = keys_over(self.env, self.adapter.key_variables)
        REDACTOR.add(keys.values())
        return keys


class EngineMenu(Struct, frozen=True):
    """The engines that a thread can go on with."""

    home: EngineChoice
    """The one under which it is listed."""
    names: Callable[[], list[str]]
    find: Callable[[str], EngineChoice]
    """Raises ConfigError."""


class EngineEnvironment:
    def __init__(self, choice: EngineChoice) -> None:
        self.variables = dict(choice.env)
        """Changed in place, since the engine's context holds it."""
        self._choice = choice
        self._saved_at_refusal: dict[str, str] | None = None
        self._new_keys: dict[str, str] = {}

    def key_was_refused(self) -> None:
        """A key that the user saves from now on wins, even over the environment."""
        self._saved_at_refusal = saved_keys()

    def take_new_keys(self) -> bool:
        """Whether the user has saved a key since one was refused."""
        if (before := self._saved_at_refusal) is None:
            return False
        saved, variables = saved_keys(), self._choice.adapter.key_variables
        new = {name: saved[name] for name in variables if name in saved and saved[name] != before.get(name)}
        if new:
            REDACTOR.add(new.values())
            self._new_keys |= new
            self._saved_at_refusal = None
        return bool(new)

    def refresh(self) -> None:
        self.variables.update(self._choice.keys_to_add() | self._new_keys)
