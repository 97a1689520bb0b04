"""openseek's model, thinking level and system prompt, which only its flags and environment can set."""

from collections.abc import Mapping
from pathlib import Path

from trunkline.events.parts import Choice, Option
from trunkline.sessions.engine import EngineError
from trunkline.sessions.line_engine import flag_value

KEY_VARIABLES = ("DEEPSEEK", "KIMI", "GLM")

_DEFAULT = "default"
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


class Settings:
    """A command line and an environment, read and changed by option id."""

    def __init__(self, argv: list[str], env: Mapping[str, str]) -> None:
        self.argv = list(argv)
        self.env = dict(env)

    @property
    def window(self) -> int | None:
        return _WINDOWS.get(self._known_model)

    @property
    def key_variable(self) -> str | None:
        provider = self._known_model.partition("-")[0].upper()
        return provider if provider in KEY_VARIABLES else None

    def options(self) -> list[Option]:
        return [
            self._option("model", "Model", "model", {model: model for model in _WINDOWS}),
            self._option("thinking", "Thinking", "thought_level", _LEVELS),
        ]

    def choose(self, chosen: Mapping[str, str | bool]) -> None:
        provider = self.key_variable
        for name in ("model", "thinking"):
            if isinstance(value := chosen.get(name), str):
                self._drop(name)
                self.argv += [] if value == _DEFAULT else [f"--{name}", value]
        if self.key_variable != provider and self._value("api-url") == _DEFAULT:
            self._drop("api-key")  # One provider's key must not be sent to another.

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

    @property
    def _known_model(self) -> str:
        model = self._value("model")
        return _LIKE.get(model, model)

    def _value(self, name: str) -> str:
        return flag_value(self.argv, f"--{name}") or self.env.get(variable_of(name)) or _DEFAULT

    def _drop(self, name: str) -> None:
        flag = f"--{name}"
        pairs = zip(["", *self.argv], self.argv, strict=False)
        self.argv = [word for before, word in pairs if flag not in (before, word.partition("=")[0])]
        self.env.pop(variable_of(name), None)

    def _option(self, option_id: str, name: str, category: str, names: Mapping[str, str]) -> Option:
        value = self._value(option_id)
        choices = [Choice(value=choice, name=label) for choice, label in names.items()]
        if value not in names:
            choices.insert(0, Choice(value=value, name=f"{name}: default" if value == _DEFAULT else value))
        return Option(id=option_id, name=name, category=category, value=value, choices=choices)


def variable_of(name: str) -> str:
    return f"OPENSEEK_{name.upper().replace('-', '_')}"
