"""What the flags of `trunkline run` choose: the engine of `--session`, the model and the mode."""

from msgspec.structs import replace

from trunkline.app import Gateway
from trunkline.config.errors import ConfigError
from trunkline.events.commands import CommandRefused, SetOption
from trunkline.events.parts import MODE
from trunkline.sessions.session import Session


def use_engine_of(gateway: Gateway, session_id: str) -> None:
    """Unless the flags name another. One that the thread was handed to counts as its own."""
    stored, flags = gateway.store.sessions, gateway.options
    heading = stored.find(stored.whole_id(session_id))
    if heading is None or flags.engine_command or flags.engine not in (None, heading.handed_to):
        return
    if heading.entry is None:  # From a release that stored only the kind.
        name = None if gateway.engine_kind == heading.engine else heading.engine
    elif ":" in (name := heading.entry) and name not in gateway.config.engines:
        name, program, _ = name.rsplit(":", 2)
        raise ConfigError(
            f"That session was begun with an --engine-command ({program}), which is not stored, since it may "
            f"hold a key. Give it again, with --engine {name}."
        )
    gateway.options = replace(flags, engine=name)


async def choose(session: Session, category: str, wanted: str) -> None:
    """Raises CommandRefused, or EngineError if the engine has to start to name its choices."""
    if not _match(session, category, wanted) and (error := await session.start_engine()):
        raise error
    if change := _match(session, category, wanted):
        session.send(change)
    elif values := [value for _, value, _ in _choices(session, category)]:
        raise CommandRefused(f"--{category} cannot be {wanted[:100]!r}. Give one of: {', '.join(values)}.")
    else:
        raise CommandRefused(
            f"This engine offers no choice of {category}. Set it in the engine's own settings."
        )


def _match(session: Session, category: str, wanted: str) -> SetOption | None:
    """By its value, or else by the name that an editor shows, if only one has it."""
    choices = _choices(session, category)
    found = [it for it in choices if it[1] == wanted][:1] or [
        it for it in choices if it[2].casefold() == wanted.casefold()
    ]
    return SetOption(id=found[0][0], value=found[0][1]) if len(found) == 1 else None


def _choices(session: Session, category: str) -> list[tuple[str, str, str]]:
    """Each one's option, value and name. The gateway's modes come before the engine's."""
    options = sorted(session.settings.info().options or (), key=lambda it: it.id != MODE)
    return [
        (option.id, it.value, it.name)
        for option in options
        if category in (option.id.removeprefix("engine_"), option.category)
        for it in option.choices or ()
    ]
