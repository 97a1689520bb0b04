"""A session's options, modes, commands and title in ACP's forms. No I/O.

Editors give `mode` a picker and a key of its own. If an agent has modes, they keep that place, as they would
without a gateway, and the gateway's own are offered as `mcp_mode`.
"""

from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import MODE, Option, SlashCommand
from trunkline.events.record import Json
from trunkline_acp.protocol import MODEL

_AGENTS_MODE = f"engine_{MODE}"
_MCP_MODE = f"mcp_{MODE}"


class Settings:
    """Remembers what the editor was told, so that only changes are sent."""

    def __init__(self, *, takes_switches: bool, is_for_gateway: bool = False) -> None:
        self._takes_switches = takes_switches
        self._is_for_gateway = is_for_gateway
        self._told: dict[str, Json] = {}
        self._modes_of = MODE
        """The option that the editor was given as `modes`, which no update can replace."""

    def opening(self, info: ev.SessionInfo) -> Json:
        """For the answer that opens a session."""
        self._modes_of = (self._agents_mode(info) or _named(info, MODE)).id
        self._told = {it["sessionUpdate"]: it for it in self._option_updates(info)}
        mode = _named(info, self._modes_of)
        modes = [
            {"id": it.value, "name": it.name, **it.model_dump(include={"description"}, exclude_none=True)}
            for it in mode.choices or ()
        ]
        opening = dict(info.acp or {})
        model, models = model_option(info), opening.get("models", {})
        if model and any(it["modelId"] == model.value for it in models.get("availableModels", ())):
            opening["models"] = models | {"currentModelId": model.value}
        return opening | {
            "configOptions": self.options(info),
            "modes": {"currentModeId": mode.value, "availableModes": modes},
        }

    def options(self, info: ev.SessionInfo) -> list[Json]:
        agents = self._agents_mode(info)
        renamed: dict[str, Json] = {}
        if agents and agents.id == _AGENTS_MODE:
            renamed[_AGENTS_MODE] = {
                "id": MODE,
                "name": agents.name.removesuffix(" (engine)"),
                "category": MODE,
            }
        if agents:
            renamed[MODE] = {"id": _MCP_MODE, "name": "Permission (Trunkline)", "category": None}
        return [self._option(it.model_copy(update=renamed.get(it.id))) for it in info.options or ()]

    def change(self, info: ev.SessionInfo, option_id: str | None, sent: str | bool) -> cmd.SetOption:
        """In the session's own terms. Without `option_id`, `sent` is one of the `modes`."""
        agents = self._agents_mode(info)
        if option_id == _MCP_MODE and all(it.id != _MCP_MODE for it in info.options or ()):
            option_id = MODE
        elif option_id in (None, MODE):
            # A value that only one of the two has can mean only that one.
            ours = _named(info, MODE)
            is_ours_first = option_id is None and self._modes_of == MODE
            both = [ours] if agents is None else [ours, agents] if is_ours_first else [agents, ours]
            option_id = next((it for it in both if it.takes(sent)), both[0]).id
        # A switch that was offered as a choice comes back as text.
        if isinstance(sent, str) and any(
            it.id == option_id and it.choices is None for it in info.options or ()
        ):
            sent = {"true": True, "false": False}.get(sent, sent)
        return cmd.SetOption(id=str(option_id), value=sent)

    def changes(self, info: ev.SessionInfo) -> list[Json]:
        changed = [it for it in self._updates(info) if self._told.get(it["sessionUpdate"]) != it]
        self._told |= {it["sessionUpdate"]: it for it in changed}
        return changed

    def with_agents_fields(self, info: ev.SessionInfo, kind: str, fields: Json) -> Json:
        """The update of this kind, with what else the agent had in its own."""
        ours = next(
            (it for it in self._updates(info) if it["sessionUpdate"] == kind), {"sessionUpdate": kind}
        )
        self._told[kind] = ours
        return fields | ours

    def _updates(self, info: ev.SessionInfo) -> list[Json]:
        title = [{"sessionUpdate": "session_info_update", "title": info.title}] if info.title else []
        return [*self._option_updates(info), commands(info), *title]

    def _agents_mode(self, info: ev.SessionInfo) -> Option | None:
        """A gateway in front tells the two apart for itself."""
        if info.acp is None or self._is_for_gateway:
            return None
        theirs = (it for it in info.options or () if it.id != MODE and it.choices)
        return next((it for it in theirs if it.id == _AGENTS_MODE or it.category == MODE), None)

    def _option_updates(self, info: ev.SessionInfo) -> list[Json]:
        return [
            {"sessionUpdate": "config_option_update", "configOptions": self.options(info)},
            {"sessionUpdate": "current_mode_update", "currentModeId": _named(info, self._modes_of).value},
        ]

    def _option(self, option: Option) -> Json:
        wire = option.model_dump(include={"id", "name", "description", "category"}, exclude_none=True)
        wire |= option.acp or {}
        if option.choices is not None:
            choices = [
                it.model_dump(include={"value", "name", "description"}, exclude_none=True)
                for it in option.choices
            ]
            return {"options": choices} | wire | {"type": "select", "currentValue": option.value}
        if self._takes_switches:
            return wire | {"type": "boolean", "currentValue": option.value}
        choices = [{"value": "true", "name": "On"}, {"value": "false", "name": "Off"}]
        return wire | {"type": "select", "currentValue": str(option.value).lower(), "options": choices}


def model_option(info: ev.SessionInfo) -> Option | None:
    return next((it for it in info.options or () if MODEL in (it.id, it.category)), None)


def commands(info: ev.SessionInfo) -> Json:
    return {
        "sessionUpdate": "available_commands_update",
        "availableCommands": list(map(_command, info.commands or ())),
    }


def _command(command: SlashCommand) -> Json:
    wire: Json = {"name": command.name, "description": command.description, **(command.acp or {})}
    return wire | {"input": {"hint": command.hint}} if command.hint is not None else wire


def _named(info: ev.SessionInfo, option_id: str) -> Option:
    """The gateway's mode stands in for one that the agent has taken away."""
    options = {it.id: it for it in info.options or ()}
    return options.get(option_id) or options[MODE]
