"""Shows the checks: their progress on a terminal, then their diagnoses in a fixed order."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import click

from trunkline.cli.doctor.diagnosis import Check, Diagnosis
from trunkline.cli.listing import counted, print_json
from trunkline.redaction import REDACTOR
from trunkline.text import clip, inert, one_line

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}
_STATUS_WIDTH = max(map(len, _COLOURS))
_LONGEST_TEXT = 2000

Results = Sequence[tuple[Check, Diagnosis]]


@contextmanager
def progress(checks: Sequence[Check]) -> Iterator[Callable[[int], None]]:
    """Yields a function that takes the position of a check that has ended."""
    if not sys.stderr.isatty():
        yield lambda position: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        rows = [display.add_task(one_line(_title(check), 50), total=None) for check in checks]
        yield lambda position: display.remove_task(rows[position])


def print_records(results: Results) -> None:
    for check, diagnosis in results:
        record = {
            "part": check.part,
            "name": check.name,
            "status": diagnosis.status,
            "kind": diagnosis.kind,
            "detail": _safe(diagnosis.detail),
            "stderr": [_safe(line) for line in diagnosis.stderr],
            "cure": diagnosis.cure and _safe(diagnosis.cure),
            "seconds": diagnosis.seconds and round(diagnosis.seconds, 3),
        }
        print_json([{key: value for key, value in record.items() if value}])


def print_diagnoses(results: Results) -> None:
    margin = " " * (_STATUS_WIDTH + 2)
    for check, diagnosis in results:
        status = click.style(diagnosis.status.ljust(_STATUS_WIDTH), fg=_COLOURS[diagnosis.status])
        # Times differ from run to run, and a pipe gets the same text each time.
        time = f" ({diagnosis.seconds:.2f} s)" if diagnosis.seconds and sys.stdout.isatty() else ""
        lines = [f"{status}  {click.style(_title(check), bold=True)}: {_safe(diagnosis.detail)}{time}"]
        lines += [f"stderr: {_safe(line)}" for line in diagnosis.stderr]
        lines += [f"cure: {_safe(diagnosis.cure)}"] if diagnosis.cure else []
        click.echo("\n".join(lines).replace("\n", f"\n{margin}"))
    failed = sum(diagnosis.status == "failed" for _, diagnosis in results)
    if failed:
        click.secho(f"\n{counted(failed, 'problem')} found.", fg="red")
    else:
        click.secho("\nNo problems found.", fg="green")


def _title(check: Check) -> str:
    return inert(f"{check.part} {check.name}".rstrip())


def _safe(text: str) -> str:
    return inert(clip(REDACTOR.text(text), _LONGEST_TEXT))
