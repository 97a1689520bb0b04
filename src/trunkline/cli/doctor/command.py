"""Runs the checks side by side."""

import logging
from collections.abc import Callable
from pathlib import Path

import anyio

from trunkline.app import Options
from trunkline.cli.doctor import report
from trunkline.cli.doctor.finding import Check, Finding
from trunkline.cli.doctor.plan import plan
from trunkline.cli.setup.hosts import Host


def examine(host: Host | None, file: Path | None, timeout: float, as_json: bool, options: Options) -> int:
    logging.basicConfig(handlers=[logging.NullHandler()])  # What would be logged is in the findings.
    checks = plan(host, file, options, timeout)
    with report.progress(checks) as on_end:
        results = anyio.run(_run_all, checks, on_end, backend_options={"use_uvloop": True})
    (report.print_records if as_json else report.print_findings)(results)
    return int(any(finding.status == "failed" for _, finding in results))


async def _run_all(checks: list[Check], on_end: Callable[[int], None]) -> report.Results:
    findings: dict[int, Finding] = {}

    async def run(position: int) -> None:
        try:
            findings[position] = await checks[position].run()
        except Exception as error:  # A fault in one adapter must not hide the other findings.
            findings[position] = Finding("failed", f"Trunkline failed: {error!r}", "Report this as a bug.")
        on_end(position)

    async with anyio.create_task_group() as group:
        for position in range(len(checks)):
            group.start_soon(run, position)
    return [(check, findings[position]) for position, check in enumerate(checks)]
