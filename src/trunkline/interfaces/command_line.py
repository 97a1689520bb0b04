"""For a front that has flags of its own: the flags that all fronts share, and the runner that runs it.

Such a front is a click command under the entry-point group `trunkline.fronts`. Its context's object is a
`FrontRunner`, to which it hands back the values of the shared flags.
"""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeVar

import click

from trunkline.interfaces.front import Gateway, StdioFront

_Command = TypeVar("_Command", bound=Callable[..., None])
Flags = Mapping[str, Any]
"""The values of a command's flags. The runner ignores those that it does not know."""


class FrontRunner(Protocol):
    """Both methods print a ConfigError or a StoreError, and exit with its status."""

    def serve(self, name: str, front: StdioFront, flags: Flags) -> None:
        """Serve one client on stdio, until `front` returns or a signal cancels it."""

    def run(self, work: Callable[[Gateway], Awaitable[None]], flags: Flags) -> None:
        """Run a command that serves nobody, and so keeps stdin and stdout."""


config_option = click.option(
    "--config",
    "config_files",
    multiple=True,
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A config file. Repeatable; later files win.",
)
session_option = click.option("--session", metavar="ID", help="Go on with this session.")
record_option = click.option(
    "--record",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Write each session's events, the live-only ones too, to DIR/SESSION.jsonl.",
)
audit_option = click.option(
    "--audit",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Append a JSON line to FILE for each request, refused token, approval and change of config.",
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
    return level(trace(audit_option(command)))


def engine_options(
    purpose: str = "By default the config's `engine`, or openseek.",
) -> Callable[[_Command], _Command]:
    engine = click.option(
        "--engine",
        metavar="NAME",
        help="claude, codex, gemini, qwen, opencode, openseek, symphony, acp, events, "
        f"or a name from the config's engines. {purpose}",
    )
    program = click.option(
        "--engine-command",
        metavar="CMD",
        help="Replaces the engine's executable. Split as a shell would, and never run through one.",
    )
    return lambda command: engine(program(config_option(command)))
