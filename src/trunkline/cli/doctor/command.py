"""`trunkline doctor`: runs the checks side by side."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
import click

from trunkline.app import Options
from trunkline.cli.doctor import report
from trunkline.cli.doctor.diagnosis import Check, Diagnosis
from trunkline.cli.doctor.plan import checks_for
from trunkline.cli.flags import json_option
from trunkline.cli.hosting import exit_with
from trunkline.cli.setup.entry import absolute
from trunkline.cli.setup.hosts import entry_name_option, host_argument, host_file_option
from trunkline.cli.setup.naming import with_entry
from trunkline.config.errors import ConfigError
from trunkline.config.hosts.host import Host
from trunkline.interfaces.command_line import (
    engine_options,
)
from trunkline.wire.posix import descriptors


@click.command()
@host_argument(required=False)
@host_file_option
@entry_name_option
@click.option(
    "--timeout",
    type=click.IntRange(1, 10**6),
    default=20,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for each engine and server.",
)
@json_option
@engine_options("By default, all that the config names.")
def doctor(
    host: Host | None, file: Path | None, name: str | None, timeout: int, as_json: bool, **options: Any
) -> None:
    """Check the config, engines, servers and store, and say how to mend them.

    With HOST, it checks what that host will start, as it will start it. It exits with 1 if a check fails.

    \b
    Examples:
      trunkline doctor zed
      trunkline doctor --config servers.json --timeout 60
    """
    if file and not host:
        raise click.UsageError(
            "--file is a host's file, so name the HOST too. For a config file, use --config."
        )
    if name and not host:
        raise click.UsageError("--name names an editor's entry, so name the HOST too.")
    if host:
        path = Path(absolute(file or host.default_file()))
        try:
            host = with_entry(host, path, name, Options(**options), may_add=False)
        except ConfigError as mistake:
            exit_with(mistake)
    sys.exit(_examine(host, file, timeout, as_json, Options(**options)))


def _examine(host: Host | None, file: Path | None, timeout: float, as_json: bool, options: Options) -> int:
    logging.basicConfig(handlers=[logging.NullHandler()])  # What would be logged is in the diagnoses.
    checks = checks_for(host, file, options, timeout)
    with descriptors.raised_limit(), report.progress(checks) as on_end:
        results = anyio.run(_run_all, checks, on_end, backend_options={"use_uvloop": True})
    (report.print_records if as_json else report.print_diagnoses)(results)
    return int(any(diagnosis.status == "failed" for _, diagnosis in results))


async def _run_all(checks: list[Check], on_end: Callable[[int], None]) -> report.Results:
    diagnoses: dict[int, Diagnosis] = {}

    async def run(position: int) -> None:
        try:
            diagnoses[position] = await checks[position].run()
        except Exception as error:  # A fault in one adapter must not hide the other diagnoses.
            diagnoses[position] = Diagnosis("failed", f"Trunkline failed: {error!r}", "Report this as a bug.")
        on_end(position)

    async with anyio.create_task_group() as group:
        for position in range(len(checks)):
            group.start_soon(run, position)
    return [(check, diagnoses[position]) for position, check in enumerate(checks)]
