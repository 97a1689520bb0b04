"""An agent's config options, modes, models, commands and title, as a `session_info`. No I/O."""

from trunkline.events import union as ev
from trunkline.events.parts import MODE, Choice, Option, SlashCommand
from trunkline.events.prompt_text import REPORT_COMMANDS
from trunkline.events.record import Json
from trunkline_acp.engine import wire
from trunkline_acp.protocol import MODEL, SET_MODEL, as_sent

_READ_HERE = ("sessionUpdate", "configOptions", "currentModeId", "availableCommands", "title")


class Settings:
    def __init__(self, *, is_gateway: bool) -> None:
        self.opening_meta: Json = {}
        self._is_gateway = is_gateway
        self._options: dict[str, Option] = {}
        self._mode: Option | None = None
        """From the older `modes`, which config options may repeat."""
        self._models: wire.Models | None = None
        self._model: Option | None = None
        """From the older `models`, likewise."""
        self._commands: list[SlashCommand] | None = None
        self._title: str | None = None
        self._rest: dict[str, Json | None] = {}

    def hear(self, state: wire.SessionState) -> None:
        if state.config_options is not None:
            self._options = {it.id: _option(it) for it in state.config_options}
        if modes := state.modes:
            choices = [
                Choice(value=it.id, name=it.name, description=it.description) for it in modes.available_modes
            ]
            self._mode = Option(
                id=MODE, name="Mode", category=MODE, value=modes.current_mode_id, choices=choices
            )
        if state.current_mode_id is not None and (mode := self._mode_option() or self._mode):
            mode.value = state.current_mode_id
        if models := state.models:
            self._models, self._model = models, _model(models)
        if state.current_model_id is not None and self._model:
            self._model.value = state.current_model_id
        if state.available_commands is not None:
            self._commands = list(map(_command, state.available_commands))
        if not self._is_gateway:  # Its title is the prompt that we sent, with any note before it.
            self._title = state.title or self._title

    def keep_rest(self, update: Json) -> None:
        """What `session_info` has no place for, such as `_meta` and `updatedAt`."""
        if not self._is_gateway:
            rest = {key: it for key, it in update.items() if key not in _READ_HERE}
            self._rest[update["sessionUpdate"]] = as_sent(rest)

    def take_rest(self) -> list[ev.Event]:
        """An editor's front adds these to its own updates of the same kinds."""
        rest, self._rest = self._rest, {}
        return [ev.EngineEvent(engine="acp", name=kind, data=it) for kind, it in rest.items() if it]

    def info(self, session_id: str) -> ev.SessionInfo:
        options = [it.model_copy() for it in self._offered().values()]
        return ev.SessionInfo(
            session_id=session_id,
            title=self._title,
            options=options,
            commands=self._commands,
            acp=self._opening(),
        )

    def has_command(self, text: str) -> bool:
        words = text.split(maxsplit=1)
        theirs = (it for it in self._commands or () if it not in REPORT_COMMANDS)
        return bool(words) and any(words[0] == f"/{it.name}" for it in theirs)

    def value(self, option_id: str) -> str | bool | None:
        return option.value if (option := self._offered().get(option_id)) else None

    def change(self, option_id: str, value: str | bool) -> tuple[str, Json] | None:
        """Take `value` as set, and give the request that sets it. None if there is nothing to ask."""
        option = self._offered().get(option_id)
        if option is None or option.value == value or not option.takes(value):
            return None
        option.value = value
        if option is self._mode:
            return "session/set_mode", {"modeId": value}
        if option is self._model:
            return SET_MODEL, {"modelId": value}
        switch = {"type": "boolean"} if isinstance(value, bool) else {}
        return "session/set_config_option", {"configId": option_id, "value": value, **switch}

    def _mode_option(self) -> Option | None:
        return next((it for it in self._options.values() if MODE in (it.id, it.category)), None)

    def _offered(self) -> dict[str, Option]:
        has_model = any(MODEL in (it.id, it.category) for it in self._options.values())
        older = (None if has_model else self._model, None if self._mode_option() else self._mode)
        return self._options | {it.id: it for it in older if it}

    def _opening(self) -> Json | None:
        """What else the answer that opened the session had. A gateway's options are not an agent's."""
        opening: Json = {"_meta": self.opening_meta} if self.opening_meta else {}
        if self._models and self._model:
            opening["models"] = self._models.to_wire() | {"currentModelId": self._model.value}
        return None if self._is_gateway else opening


def _model(models: wire.Models) -> Option:
    choices = [
        Choice(value=it.model_id, name=it.name, description=it.description) for it in models.available_models
    ]
    if all(it.value != models.current_model_id for it in choices):  # Or the user could not go back to it.
        choices.append(Choice(value=models.current_model_id, name=models.current_model_id))
    return Option(id=MODEL, name="Model", category=MODEL, value=models.current_model_id, choices=choices)


def _option(option: wire.ConfigOption) -> Option:
    groups = (it.options if isinstance(it, wire.Group) else [it] for it in option.options)
    choices = [
        Choice(value=it.value, name=it.name, description=it.description) for group in groups for it in group
    ]
    rest = dict(option.model_extra or {})
    if any(isinstance(it, wire.Group) or it.model_extra for it in option.options):
        rest["options"] = [it.to_wire() for it in option.options]
    return Option(
        id=option.id,
        name=option.name,
        description=option.description,
        category=option.category,
        value=option.current_value,
        choices=choices if option.type == "select" else None,
        acp=rest or None,
    )


def _command(command: wire.Command) -> SlashCommand:
    hint = (command.input or {}).get("hint")
    return SlashCommand(
        name=command.name,
        description=command.description,
        hint=hint if isinstance(hint, str) else None,
        acp=command.model_extra or None,
    )
