"""The flags that several commands share, besides those of `interfaces.command_line`."""

from pathlib import Path
from typing import Any

import click

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
lazy_option = click.option(
    "--lazy", is_flag=True, help="Start a remembered server only at its first request."
)
max_name_length_option = click.option(
    "--max-name-length",
    type=click.IntRange(16, 128),
    metavar="N",
    help="The longest tool name to list. It wins over the config's max_name_length.",
)


def with_outer(config_files: tuple[Path, ...]) -> dict[str, Any]:
    """A subcommand's options, since `--config` may also come before its name."""
    outer = click.get_current_context().parent
    return {"config_files": (*(outer.params["config_files"] if outer else ()), *config_files)}


def own_or_outer(name: str) -> Any:
    """A subcommand's flag, which may also come before its name."""
    context = click.get_current_context()
    return context.params[name] or (context.parent and context.parent.params[name])
