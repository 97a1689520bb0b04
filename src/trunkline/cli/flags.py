"""The flags that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., None])

config_option = click.option(
    "--config",
    "config_files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A config file. Repeatable; later files win.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
session_option = click.option("--session", metavar="ID", help="Go on with this session.")
record_option = click.option(
    "--record",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write each session's events, the live-only ones too, to DIR/SESSION.jsonl.",
)
max_name_length_option = click.option(
    "--max-name-length",
    type=click.IntRange(16, 128),
    metavar="N",
    help="The longest tool name to list. It wins over the config's max_name_length.",
)


def logging_options(command: _Command) -> _Command:
    level = click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        help="What to log on stderr. By default warnings and errors.",
    )
    trace = click.option(
        "--trace",
        type=click.Path(path_type=Path),
        metavar="FILE",
        help="Append the messages of every boundary to FILE, redacted.",
    )
    return level(trace(command))


def engine_options(
    purpose: str = "By default the config's `engine`, or openseek.",
) -> Callable[[_Command], _Command]:
    engine = click.option(
        "--engine",
        metavar="NAME",
        help=f"openseek, symphony, acp, events, or a name from the config's engines. {purpose}",
    )
    program = click.option(
        "--engine-command",
        metavar="CMD",
        help="Replaces the engine's executable. Split as a shell would, and never run through one.",
    )
    return lambda command: engine(program(config_option(command)))


def with_outer(config_files: tuple[Path, ...]) -> dict[str, Any]:
    """A subcommand's options, since `--config` may also come before its name."""
    outer = click.get_current_context().parent
    return {"config_files": (*(outer.params["config_files"] if outer else ()), *config_files)}


def own_or_outer(name: str) -> Any:
    """A subcommand's flag, which may also come before its name."""
    context = click.get_current_context()
    return context.params[name] or (context.parent and context.parent.params[name])
