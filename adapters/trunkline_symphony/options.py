"""Symphony's models and slash commands, as a session's options and commands. No I/O."""

from trunkline.events.parts import Choice, Option, SlashCommand
from trunkline_symphony import wire

_HIDDEN = {
    *("voice", "provider", "langfuse", "new", "clear", "quit"),  # They only print advice for another UI.
    "addon",  # It is listed, but works only in the terminal UI.
    *("model", "effort"),  # They are options.
}
# Its own words describe the terminal UI's window.
_DESCRIPTIONS = {"diff": "Summarise the uncommitted changes"}


def slash_commands(commands: list[wire.Command]) -> list[SlashCommand]:
    return [
        SlashCommand(
            name=it.name, description=_DESCRIPTIONS.get(it.name, it.description), hint=it.hint or None
        )
        for it in commands
        if it.name not in _HIDDEN
    ]


def model_option(current: str, models: list[wire.ListedModel]) -> Option:
    choices = [Choice(value=it.id, name=it.label or it.id, description=it.provider) for it in models]
    if all(model.id != current for model in models):  # --model takes any name.
        choices.insert(0, Choice(value=current, name=current))
    return Option(id="model", name="Model", category="model", value=current, choices=choices)


def thinking_option(commands: list[wire.Command], *wanted: object) -> Option | None:
    """Its value is the first of `wanted` that this Symphony takes."""
    levels = [level for command in commands if command.name == "effort" for level in command.options]
    if not levels:
        return None
    values = [level.value for level in levels]
    return Option(
        id="thinking",
        name="Thinking",
        category="thought_level",
        value=next(str(it) for it in (*wanted, "default", values[0]) if it in values),
        choices=[
            Choice(
                value=it.value, name=f"Thinking: {(it.label or it.value).lower()}", description=it.description
            )
            for it in levels
        ],
    )
