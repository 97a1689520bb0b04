"""openseek's model, key, thinking level and system prompt, which only its flags and environment can set."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from trunkline.events.parts import Choice, Option
from trunkline.interfaces.engine import EngineError
from trunkline.interfaces.line_engine import flag_value
from trunkline.wire import codec
from trunkline_openseek.log_file import log_path

_PROVIDERS = ("DEEPSEEK", "KIMI", "GLM")
_ANY_KEY = "OPENSEEK_API_KEY"
KEY_VARIABLES = (*_PROVIDERS, _ANY_KEY)

_DEFAULT = "default"
_OPTIONS = ("model", "thinking")
_ADDENDUM = "system-prompt-addendum-file"
_WINDOWS = {
    "deepseek-v4-flash": 1_000_000,
    "deepseek-v4-pro": 1_000_000,
    "glm-5.3": 1_000_000,
    "glm-5.3-flash": 1_000_000,
    "kimi-k2.7-code": 262_144,
    "kimi-k2.7-code-highspeed": 262_144,
}
# Builds differ in their default model, but each has DeepSeek's key and window.
_LIKE = {_DEFAULT: "deepseek-v4-flash", "deepseek-flash": "deepseek-v4-flash"}
_LEVELS = {"no": "Thinking: off", "high": "Thinking: high", "max": "Thinking: maximum"}
_WORD = re.compile(r"\w[!-~]{0,199}", re.ASCII)
_MOST_REMEMBERED_BYTES = 4096


def remembered_options(root: Path | None, session_id: str) -> dict[str, str]:
    """What the session last ran on. Builds from 0.8.1 keep that beside its log, from its first prompt on."""
    if root is None:
        return {}
    try:
        with log_path(root, session_id).with_name("model.json").open("rb") as file:
            stored = codec.decode(file.read(_MOST_REMEMBERED_BYTES), 8)
    except (OSError, codec.Malformed):
        return {}  # If it is damaged, the engine says so.
    values = {name: stored.get(name) for name in _OPTIONS} if isinstance(stored, dict) else {}
    return {name: it for name, it in values.items() if isinstance(it, str) and _WORD.fullmatch(it)}


class Settings:
    """A command line and an environment, read and changed by option id."""

    def __init__(
        self, argv: list[str], env: Mapping[str, str], remembered: Mapping[str, str] | None = None
    ) -> None:
        self.argv = list(argv)
        self.env = dict(env)
        self.remembered = remembered or {}
        self._given = {name: self._value(name) for name in _OPTIONS}

    @property
    def window(self) -> int | None:
        given = self.env.get("OPENSEEK_CONTEXT_WINDOW", "").strip()
        if re.fullmatch(r"[0-9]{1,10}", given) and 0 < int(given) < 2**31:
            return int(given)
        return _WINDOWS.get(self._known_model)

    @property
    def key_variable(self) -> str:
        """Where the user is to put the model's key."""
        is_custom = self._known_model not in _WINDOWS
        return _ANY_KEY if is_custom and self._has(_ANY_KEY) else _provider_of(self._known_model)

    @property
    def has_key_flag(self) -> bool:
        return bool(flag_value(self.argv, "--api-key"))

    def options(self) -> list[Option]:
        # Only a build that remembers is sure to know the newer name.
        models = [*(["deepseek-flash"] if self.remembered else []), *_WINDOWS]
        return [
            self._option("model", "Model", "model", {model: model for model in models}),
            self._option("thinking", "Thinking", "thought_level", _LEVELS),
        ]

    def choose(
        self, chosen: Mapping[str, str | bool], saved_keys: Callable[[], Mapping[str, str]] = dict
    ) -> None:
        """What the session remembers becomes a flag too, so that every build runs what is shown."""
        for name in _OPTIONS:
            if isinstance(value := chosen.get(name), str):
                self._drop(name)
                self.argv += [] if value == _DEFAULT else [f"--{name}", value]
            if self._value(name) == _DEFAULT and name in self.remembered:
                self._drop(name)
                self.argv += [f"--{name}", self.remembered[name]]
        self._route_keys(saved_keys)

    def add_to_system_prompt(self, text: str, cwd: Path, file: Path) -> None:
        """openseek takes one addendum, so `file` is written with the user's own and then `text`."""
        users = self._value(_ADDENDUM)
        try:
            before = b"" if users == _DEFAULT else (cwd / users).read_bytes() + b"\n\n"
            file.write_bytes(before + text.encode(errors="replace"))
        except OSError as error:
            raise EngineError(f"--{_ADDENDUM} {error.filename}: {error.strerror}.") from None
        self._drop(_ADDENDUM)
        self.argv += [f"--{_ADDENDUM}", str(file)]

    def _route_keys(self, saved_keys: Callable[[], Mapping[str, str]]) -> None:
        """One provider's key must not be sent to another.

        `--api-key` and OPENSEEK_API_KEY name no provider, so they belong to the API URL, or else to the model
        that the user gave with them. One saved by a login was given with none, and is for custom models.
        """
        model, given = self._known_model, self._given["model"]
        provider, is_custom = _provider_of(model), model not in _WINDOWS
        if self._value("api-url") == _DEFAULT and provider != _provider_of(_LIKE.get(given, given)):
            self._drop("api-key")
        elif not is_custom and self._has(_ANY_KEY) and self.env[_ANY_KEY] == saved_keys().get(_ANY_KEY):
            del self.env[_ANY_KEY]
        if provider == _ANY_KEY:  # Some builds give DeepSeek's key to a model that they do not know.
            if self._value("api-url") != _DEFAULT:
                self.env.pop("DEEPSEEK", None)
            provider = "DEEPSEEK"
        # Builds differ in which of the two they read.
        if self._has(_ANY_KEY) and not self._has(provider):
            self.env[provider] = self.env[_ANY_KEY]

    @property
    def _known_model(self) -> str:
        model = self._value("model")
        return _LIKE.get(model, model)

    def _has(self, variable: str) -> bool:
        return bool(self.env.get(variable, "").strip())

    def _value(self, name: str) -> str:
        return flag_value(self.argv, f"--{name}") or self.env.get(variable_of(name)) or _DEFAULT

    def _drop(self, name: str) -> None:
        flag = f"--{name}"
        pairs = zip(["", *self.argv], self.argv, strict=False)
        self.argv = [word for before, word in pairs if flag not in (before, word.partition("=")[0])]
        self.env.pop(variable_of(name), None)

    def _option(self, option_id: str, name: str, category: str, names: Mapping[str, str]) -> Option:
        """Once a session remembers a value, leaving the flag out is no way back to the default."""
        value, given = (
            self.remembered.get(option_id, it) if it == _DEFAULT else it
            for it in (self._value(option_id), self._given[option_id])
        )
        others = {
            it: f"{name}: default" if it == _DEFAULT else it for it in (given, value) if it not in names
        }
        choices = [Choice(value=choice, name=label) for choice, label in {**others, **names}.items()]
        return Option(id=option_id, name=name, category=category, value=value, choices=choices)


def _provider_of(model: str) -> str:
    provider = model.partition("-")[0].upper()
    return provider if provider in _PROVIDERS else _ANY_KEY


def variable_of(name: str) -> str:
    return f"OPENSEEK_{name.upper().replace('-', '_')}"
