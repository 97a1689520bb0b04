"""An agent's config options, modes, commands and title, as a `session_info`. No I/O."""

from trunkline.events import union as ev
from trunkline.events.parts import Choice, Option, SlashCommand
from trunkline.events.record import Json
from trunkline.sessions import slash
from trunkline.sessions.settings import MODE
from trunkline_acp.engine import wire

UPDATES = ("config_option_update", "current_mode_update", "available_commands_update", "session_info_update")


class Settings:
    def __init__(self, *, is_gateway: bool) -> None:
        self._is_gateway = is_gateway
        self._options: dict[str, Option] = {}
        self._mode: Option | None = None
        """From the older `modes`, which config options may repeat."""
        self._commands: list[SlashCommand] | None = None
        self._title: str | None = None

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
        if state.available_commands is not None:
            self._commands = list(map(_command, state.available_commands))
        if not self._is_gateway:  # Its title is the prompt that we sent, with any note before it.
            self._title = state.title or self._title

    def info(self, session_id: str) -> ev.SessionInfo:
        options = [it.model_copy() for it in self._offered().values()]
        return ev.SessionInfo(
            session_id=session_id, title=self._title, options=options, commands=self._commands
        )

    def has_command(self, text: str) -> bool:
        words = text.split(maxsplit=1)
        theirs = (it for it in self._commands or () if it not in slash.REPORTS)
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
        switch = {"type": "boolean"} if isinstance(value, bool) else {}
        return "session/set_config_option", {"configId": option_id, "value": value, **switch}

    def _mode_option(self) -> Option | None:
        return next((it for it in self._options.values() if MODE in (it.id, it.category)), None)

    def _offered(self) -> dict[str, Option]:
        return self._options | {MODE: self._mode} if self._mode and not self._mode_option() else self._options


def _option(option: wire.ConfigOption) -> Option:
    groups = (it.options if isinstance(it, wire.Group) else [it] for it in option.options)
    choices = [
        Choice(value=it.value, name=it.name, description=it.description) for group in groups for it in group
    ]
    return Option(
        id=option.id,
        name=option.name,
        description=option.description,
        category=option.category,
        value=option.current_value,
        choices=choices if option.type == "select" else None,
    )


def _command(command: wire.Command) -> SlashCommand:
    hint = (command.input or {}).get("hint")
    return SlashCommand(
        name=command.name, description=command.description, hint=hint if isinstance(hint, str) else None
    )
