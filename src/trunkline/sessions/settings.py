"""A session's title, options and slash commands: the gateway's own and the engine's, as one."""

import re
from collections.abc import Callable
from pathlib import Path

from trunkline.events import union as ev
from trunkline.events.commands import CommandRefused, Prompt, SetOption
from trunkline.events.parts import ENGINE, MODE, Choice, Option, SlashCommand
from trunkline.events.prompt_text import REPORT_COMMANDS, split_command
from trunkline.hub.calls.gate import Gate
from trunkline.hub.roster import digest_of
from trunkline.hub.rules import RulesByFile
from trunkline.redaction import REDACTOR
from trunkline.sessions import modes
from trunkline.sessions.engines.choice import EngineChoice, EngineMenu
from trunkline.sessions.prompt import slash
from trunkline.store.checkpoints.survey import is_in_work_tree
from trunkline.store.journal import Journal
from trunkline.text import head, one_line

_TITLE_CHARS = 80
_USERS_TITLE_CHARS = 500
_LIKE_OURS = re.compile(f"(engine_)*({MODE}|{ENGINE})")


class Settings:
    def __init__(self, journal: Journal, choice: EngineChoice, menu: EngineMenu, gate: Gate) -> None:
        self.unapplied: set[str] = set()
        """The options that were set since the engine last looked."""
        self.wanted_engine: str | None = None
        """The one that the user has picked, until the thread is on it or it has failed to start."""
        self.prompt_commands: list[SlashCommand] = []
        """For the servers' prompts."""
        self._journal = journal
        self._state = journal.state
        self._gate = gate
        self._menu = menu
        self._use(choice)

    def _use(self, choice: EngineChoice) -> None:
        heading = self._journal.heading
        known = choice.adapter.options_of_session(choice.argv, choice.env, Path(heading.cwd), heading.id)
        self._engine = choice.name
        self.engine_commands: list[SlashCommand] = []
        self.capabilities = choice.adapter.capabilities
        self._gated = choice.adapter.gated
        if known is not None:
            self._state.engine_options = known
        self._apply_mode()
        self.for_engine = {_theirs(key): value for key, value in self._state.chosen.items() if key != MODE}
        """The user's choices, by the engine's own ids."""

    def take_up(self, choice: EngineChoice) -> Callable[[], None]:
        """For the engine that the state has just been handed to. Returns the way back."""
        before = self._engine, self.capabilities, self.engine_commands, self.for_engine, self._gated
        unapplied = self.unapplied.copy()
        self._use(choice)
        self.unapplied.clear()

        def go_back() -> None:
            self._engine, self.capabilities, self.engine_commands, self.for_engine, self._gated = before
            self.unapplied.clear()
            self.unapplied.update(unapplied)

        return go_back

    @property
    def knows_options(self) -> bool:
        return self._state.engine_options is not None

    def info(self) -> ev.SessionInfo:
        chosen = self._state.chosen
        options = [*(self._state.engine_options or ()), modes.option(self._gated), *self._engine_option()]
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
                *(it for it in self.prompt_commands if it.name not in theirs),
            ],
            acp=self._state.engine_acp,
        )

    def choose(self, command: SetOption) -> None:
        options = {option.id: option for option in self.info().options or ()}
        if (option := options.get(command.id)) is None:
            raise CommandRefused(
                f"There is no option {command.id[:100]!r}. The options are: {', '.join(options)}."
            )
        if not option.takes(command.value):
            values = [choice.value for choice in option.choices or ()] or ["true", "false"]
            raise CommandRefused(
                f"{option.id} cannot be {head(str(command.value), 100)!r}. Give one of: {', '.join(values)}."
            )
        if command.id == ENGINE:
            if command.value != option.value:
                self.wanted_engine = str(command.value)
            return
        self._state.chosen[command.id] = command.value
        if command.id == MODE:
            self.let_mode_cover_commands()
        else:
            self._journal.save()
            self.for_engine[_theirs(command.id)] = command.value
            if command.value != option.value:
                self.unapplied.add(_theirs(command.id))

    def let_mode_cover_commands(self) -> None:
        self._state.mode_covers_commands = True
        self._journal.save()
        self._apply_mode()

    def tell_of_unbound_rules(self, rules_by_file: RulesByFile, emit: Callable[[ev.Event], None]) -> None:
        """Once, and again only if they are others."""
        text = modes.unbound_rules(rules_by_file, self._gated)
        if text and (digest := digest_of(text)) != self._state.told_unbound:
            self._state.told_unbound = digest
            self._journal.save()
            emit(ev.Notice(level="warning", code="rules_unbound", text=text))

    def hear(self, info: ev.SessionInfo) -> None:
        """From the engine. What it leaves out is unchanged."""
        if info.commands is not None:
            # A gateway's reports would hide ours, which know of more calls.
            self.engine_commands = [
                it for it in info.commands if it not in REPORT_COMMANDS and not self.is_always_ours(it.name)
            ]
        if info.options is not None:
            self._state.engine_acp = info.acp
            before = {option.id: option.value for option in self._state.engine_options or ()}
            self._state.engine_options = list(map(_beside_ours, info.options))
            for option in self._state.engine_options:  # An engine may change an option by itself.
                is_settled = option.id in self._state.chosen and _theirs(option.id) not in self.unapplied
                if is_settled and before.get(option.id, option.value) != option.value:
                    self._state.chosen[option.id] = self.for_engine[_theirs(option.id)] = option.value
        if info.title and not self._state.is_named:
            self._journal.heading.title = info.title
        self._journal.save()

    def is_always_ours(self, command: str | None) -> bool:
        """An engine's own /undo knows only its own runs, so it wins only where ours cannot work."""
        return command == ENGINE or (
            command in ("undo", "redo") and is_in_work_tree(Path(self._journal.heading.cwd).resolve())
        )

    def name_after(self, prompt: Prompt) -> bool:
        """Whether the title changed. A slash command is a title only until there is a better one."""
        title, heading = title_of(prompt), self._journal.heading
        if self._state.is_named:
            return False
        if heading.title is None or (split_command(heading.title)[0] and not split_command(title)[0]):
            heading.title = title
            return True
        return False

    def _engine_option(self) -> list[Option]:
        """None where there is no choice."""
        value = self.wanted_engine or self._engine
        choices = [Choice(value=it, name=it) for it in dict.fromkeys([*self._menu.names(), value])]
        about = "The agent that this thread goes on with. A new one is told what it missed."
        option = Option(id=ENGINE, name="Engine", description=about, value=value, choices=choices)
        return [option] if len(choices) > 1 else []

    def _apply_mode(self) -> None:
        mode = self._state.chosen.get(MODE)
        self._gate.mode = mode if mode in modes.MODES else "ask"
        self._gate.mode_covers_commands = bool(self._state.mode_covers_commands)


def _beside_ours(option: Option) -> Option:
    """An engine's own `mode` is offered as `engine_mode`."""
    if not _LIKE_OURS.fullmatch(option.id):
        return option
    return option.model_copy(
        update={"id": f"engine_{option.id}", "name": f"{option.name} (engine)", "category": None}
    )


def _theirs(option_id: str) -> str:
    return option_id.removeprefix("engine_") if _LIKE_OURS.fullmatch(option_id) else option_id


def users_title(text: str) -> str:
    return one_line(REDACTOR.text(text).strip(), _USERS_TITLE_CHARS)


def give_title(journal: Journal, title: str) -> None:
    """Raises StoreError."""
    journal.heading.title, journal.state.is_named = title, True
    journal.store_now([])


def title_of(prompt: Prompt) -> str:
    text = (
        " ".join(str(it.get("text") or it.get("name", "")) for it in prompt.shown)
        if prompt.shown
        else prompt.text
    )
    wordless = "An image" if prompt.attachments else "A recording"
    return one_line(REDACTOR.text(text).strip().partition("\n")[0], _TITLE_CHARS) or wordless
