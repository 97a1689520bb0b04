"""A session's options, modes, commands and title in ACP's forms. No I/O."""

from trunkline.events import union as ev
from trunkline.events.parts import Option, SlashCommand
from trunkline.events.record import Json
from trunkline.sessions.settings import MODE


class Settings:
    """Remembers what the editor was told, so that only changes are sent."""

    def __init__(self, *, takes_switches: bool) -> None:
        self._takes_switches = takes_switches
        self._told: dict[str, Json] = {}

    def opening(self, info: ev.SessionInfo) -> Json:
        """For the answer that opens a session."""
        self._told = {it["sessionUpdate"]: it for it in self._option_updates(info)}
        mode = _mode(info)
        modes = [
            {"id": it.value, "name": it.name, "description": it.description} for it in mode.choices or ()
        ]
        return {
            "configOptions": self.options(info),
            "modes": {"currentModeId": mode.value, "availableModes": modes},
        }

    def options(self, info: ev.SessionInfo) -> list[Json]:
        return [self._option(option) for option in info.options or ()]

    def changes(self, info: ev.SessionInfo) -> list[Json]:
        updates = [*self._option_updates(info), commands(info)]
        if info.title:
            updates.append({"sessionUpdate": "session_info_update", "title": info.title})
        news = [it for it in updates if self._told.get(it["sessionUpdate"]) != it]
        self._told |= {it["sessionUpdate"]: it for it in news}
        return news

    def _option_updates(self, info: ev.SessionInfo) -> list[Json]:
        return [
            {"sessionUpdate": "config_option_update", "configOptions": self.options(info)},
            {"sessionUpdate": "current_mode_update", "currentModeId": _mode(info).value},
        ]

    def _option(self, option: Option) -> Json:
        wire = option.model_dump(include={"id", "name", "description", "category"}, exclude_none=True)
        if option.choices is not None:
            choices = [
                it.model_dump(include={"value", "name", "description"}, exclude_none=True)
                for it in option.choices
            ]
            return wire | {"type": "select", "currentValue": option.value, "options": choices}
        if self._takes_switches:
            return wire | {"type": "boolean", "currentValue": option.value}
        choices = [{"value": "true", "name": "On"}, {"value": "false", "name": "Off"}]
        return wire | {"type": "select", "currentValue": str(option.value).lower(), "options": choices}


def value_for(info: ev.SessionInfo, option_id: str, sent: str | bool) -> str | bool:
    """A switch that was offered as a choice comes back as text."""
    is_switch = any(it.id == option_id and it.choices is None for it in info.options or ())
    return {"true": True, "false": False}.get(sent, sent) if is_switch and isinstance(sent, str) else sent


def commands(info: ev.SessionInfo) -> Json:
    return {
        "sessionUpdate": "available_commands_update",
        "availableCommands": list(map(_command, info.commands or ())),
    }


def _command(command: SlashCommand) -> Json:
    wire: Json = {"name": command.name, "description": command.description}
    return wire | {"input": {"hint": command.hint}} if command.hint else wire


def _mode(info: ev.SessionInfo) -> Option:
    return next(option for option in info.options or () if option.id == MODE)
