"""A session's title, options and slash commands: the gateway's own and the engine's, as one."""

import re

from trunkline.events import union as ev
from trunkline.events.commands import CommandRefused, Prompt, SetOption
from trunkline.events.parts import Choice, Option, SlashCommand
from trunkline.hub.gate import Gate, Mode
from trunkline.sessions import slash
from trunkline.sessions.engine import EngineChoice
from trunkline.store.journal import Journal
from trunkline.store.redaction import REDACTOR
from trunkline.text import one_line

MODE = "mode"

_TITLE_CHARS = 80
_LIKE_OURS = re.compile(f"(engine_)*{MODE}")
_NO_SANDBOX = "The engine's own tools ask only when the engine does, and nothing here is a sandbox."
_MODES: dict[Mode, tuple[str, str]] = {
    "ask": ("Ask", 'Ask before each MCP call that no rule or "always" allows.'),
    "read_only": (
        "Allow read-only",
        "Allow the MCP tools that their server marks read-only, and ask for the rest.",
    ),
    "allow_all": ("Allow all", "Allow every MCP call that no rule denies."),
}
_MODE_OPTION = Option(
    id=MODE,
    name="Permission",
    category="mode",
    value="ask",
    choices=[
        Choice(value=key, name=name, description=f"{what} {_NO_SANDBOX}")
        for key, (name, what) in _MODES.items()
    ],
)


class Settings:
    def __init__(self, journal: Journal, choice: EngineChoice, gate: Gate) -> None:
        self.unapplied: set[str] = set()
        """The options that were set since the engine last looked."""
        self.engine_commands: list[SlashCommand] = []
        self._journal = journal
        self._state = journal.state
        self._gate = gate
        self.capabilities = choice.adapter.capabilities
        if (known := choice.adapter.options_before_start(choice.argv, choice.env)) is not None:
            self._state.engine_options = known
        self._apply_mode()
        self.for_engine = {_theirs(key): value for key, value in self._state.chosen.items() if key != MODE}
        """The user's choices, by the engine's own ids."""

    @property
    def knows_options(self) -> bool:
        return self._state.engine_options is not None

    def info(self) -> ev.SessionInfo:
        chosen = self._state.chosen
        options = [*(self._state.engine_options or ()), _MODE_OPTION]
        theirs = {command.name for command in self.engine_commands}
        return ev.SessionInfo(
            session_id=self._journal.heading.id,
            title=self._journal.heading.title,
            options=[
                it.model_copy(update={"value": chosen[it.id]})
                if it.id in chosen and it.takes(chosen[it.id])
                else it
                for it in options
            ],
            commands=[
                *(it for it in slash.offered(self.capabilities) if it.name not in theirs),
                *self.engine_commands,
            ],
        )

    def choose(self, wish: SetOption) -> None:
        options = {option.id: option for option in self.info().options or ()}
        if (option := options.get(wish.id)) is None:
            raise CommandRefused(
                f"There is no option {wish.id[:100]!r}. The options are: {', '.join(options)}."
            )
        if not option.takes(wish.value):
            values = [choice.value for choice in option.choices or ()] or ["true", "false"]
            raise CommandRefused(
                f"{option.id} cannot be {str(wish.value)[:100]!r}. Give one of: {', '.join(values)}."
            )
        self._state.chosen[wish.id] = wish.value
        self._journal.save()
        if wish.id == MODE:
            self._apply_mode()
        else:
            self.for_engine[_theirs(wish.id)] = wish.value
            if wish.value != option.value:
                self.unapplied.add(_theirs(wish.id))

    def hear(self, info: ev.SessionInfo) -> None:
        """From the engine. What it leaves out is unchanged."""
        if info.commands is not None:
            # A gateway's reports would hide ours, which know of more calls.
            self.engine_commands = [it for it in info.commands if it not in slash.REPORTS]
        if info.options is not None:
            before = {option.id: option.value for option in self._state.engine_options or ()}
            self._state.engine_options = list(map(_beside_ours, info.options))
            for option in self._state.engine_options:  # An engine may change an option by itself.
                is_settled = option.id in self._state.chosen and _theirs(option.id) not in self.unapplied
                if is_settled and before.get(option.id, option.value) != option.value:
                    self._state.chosen[option.id] = self.for_engine[_theirs(option.id)] = option.value
        self._journal.heading.title = info.title or self._journal.heading.title
        self._journal.save()

    def name_after(self, prompt: Prompt) -> bool:
        """Whether the title changed. A slash command is a title only until there is a better one."""
        title, heading = title_of(prompt), self._journal.heading
        if heading.title is None or (slash.split(heading.title)[0] and not slash.split(title)[0]):
            heading.title = title
            return True
        return False

    def _apply_mode(self) -> None:
        mode = self._state.chosen.get(MODE)
        self._gate.mode = mode if mode in _MODES else "ask"


def _beside_ours(option: Option) -> Option:
    """An engine's own `mode` is offered as `engine_mode`."""
    if not _LIKE_OURS.fullmatch(option.id):
        return option
    return option.model_copy(
        update={"id": f"engine_{option.id}", "name": f"{option.name} (engine)", "category": None}
    )


def _theirs(option_id: str) -> str:
    return option_id.removeprefix("engine_") if _LIKE_OURS.fullmatch(option_id) else option_id


def title_of(prompt: Prompt) -> str:
    text = (
        " ".join(str(it.get("text") or it.get("name", "")) for it in prompt.shown)
        if prompt.shown
        else prompt.text
    )
    return one_line(REDACTOR.text(text).strip().partition("\n")[0], _TITLE_CHARS) or "An image"
