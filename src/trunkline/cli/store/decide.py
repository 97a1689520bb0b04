"""`trunkline approve` and `trunkline settle`.

What lets a call run again is asked on a terminal, so that a model's shell does not release its own call.
"""

import sys
from collections.abc import Awaitable, Callable
from itertools import islice
from pathlib import Path

import click

from trunkline.app import Gateway
from trunkline.cli.flags import json_option
from trunkline.cli.hosting import complain, exit_with, run_gateway
from trunkline.cli.listing import local_time, print_json, print_table
from trunkline.cli.store.call_text import describe, print_calls, short_arguments
from trunkline.cli.store.confirming import NotConfirmed, confirm
from trunkline.interfaces.command_line import audit_option, config_option
from trunkline.store import decisions
from trunkline.store.ledger import Held, Ledger, Query
from trunkline.text import visible

_MOST_DOUBTS_LISTED = 50


@click.command()
@click.argument("call_id", metavar="[CALL]", required=False)
@json_option
@config_option
@audit_option
def approve(call_id: str | None, as_json: bool, config_files: tuple[Path, ...], audit: Path | None) -> None:
    """List the held calls, or let one run once.

    It shows the call, and asks on the terminal. The same call then runs if it is made within ten minutes.

    \b
    Examples:
      trunkline approve
      trunkline approve call_3f2a9c41d07be655
    """

    async def work(ledger: Ledger) -> None:
        if call_id is None:
            _list_held(ledger.held()[::-1], as_json)
            return
        call = decisions.find_held(ledger, call_id)
        risk = " It repeats a call that may have run." if decisions.repeated_id(call) else ""
        await confirm(describe(call), f"Let this call to {call.entry.name} run once?{risk}")
        held = decisions.approve(ledger, call_id)
        if as_json:
            print_json([held.to_wire()])
        else:
            until = local_time(held.approved_until)
            click.echo(f"Approved until {until}. Nothing has run yet: tell the model to make the call again.")

    _run(config_files, audit, work)


@click.command()
@click.argument("call_id", metavar="[CALL]", required=False)
@click.option("--ran", is_flag=True, help="It ran. Its next repeat is told so, and does not run.")
@click.option("--not-run", is_flag=True, help="It did not run, so a repeat may. This asks on the terminal.")
@click.option("--forget", is_flag=True, help="Take the finding back, so that the call is in doubt again.")
@click.option("--note", default="", metavar="TEXT", help="How you know. The model may be shown it.")
@json_option
@config_option
@audit_option
def settle(
    call_id: str | None,
    note: str,
    as_json: bool,
    config_files: tuple[Path, ...],
    audit: Path | None,
    **flags: bool,
) -> None:
    """List the calls in doubt, or record whether one ran.

    \b
    Examples:
      trunkline settle
      trunkline settle call_3f2a9c41d07be655 --ran --note "It is on the statement."
    """
    if call_id is None and (note or any(flags.values())):
        raise click.UsageError("Name the call. `trunkline settle` alone lists those in doubt.")
    if call_id is not None and sum(flags.values()) != 1:
        raise click.UsageError("Give one of --ran, --not-run and --forget.")
    ran = None if flags["forget"] else flags["ran"]

    async def work(ledger: Ledger) -> None:
        if call_id is None:
            _list_doubts(ledger, as_json)
            return
        decisions.check_note(ran, note)
        call = decisions.find_doubt(ledger, call_id)
        if ran is False:
            await confirm(
                describe(call),
                f"Record that this call to {call.entry.name} did not run? A repeat will then run.",
            )
        elif ran is None and call.ran:
            await confirm(describe(call), f"Take back the finding that this call to {call.entry.name} ran?")
        call = decisions.settle(ledger, call_id, ran, note)
        if as_json:
            print_json([call.to_wire()])
        else:
            fate = {True: "ran", False: "did not run", None: "is in doubt"}[ran]
            click.echo(visible(f"Recorded that the call to {call.entry.name} {fate}."))

    _run(config_files, audit, work)


def _run(
    config_files: tuple[Path, ...], audit: Path | None, work: Callable[[Ledger], Awaitable[None]]
) -> None:
    async def on_ledger(gateway: Gateway) -> None:
        await work(gateway.store.ledger)

    try:
        run_gateway({"config_files": config_files, "audit": audit}, on_ledger)
    except decisions.DecisionRefused as refusal:
        exit_with(refusal)
    except NotConfirmed as refusal:
        complain(refusal)
        sys.exit(1)


def _list_held(held: list[Held], as_json: bool) -> None:
    if as_json:
        print_json(it.to_wire() for it in held)
        return
    header = ("CALL", "HELD", "TOOL", "CLIENT", "REASON", "APPROVED UNTIL", "ARGUMENTS")
    print_table(header, map(_held_row, held), "No calls are held.")


def _held_row(held: Held) -> list[str]:
    call, entry = held.call, held.call.entry
    reason = "a repeat" if decisions.repeated_id(call) else "a rule"
    times = local_time(call.started), local_time(held.approved_until)
    return [entry.id, times[0], entry.name, entry.client or "-", reason, times[1], short_arguments(call)]


def _list_doubts(ledger: Ledger, as_json: bool) -> None:
    found = decisions.unsettled(ledger, Query())
    calls = list(islice(found, None if as_json else _MOST_DOUBTS_LISTED))[::-1]
    if as_json:
        print_json(it.to_wire() for it in calls)
        return
    print_calls(calls, "No calls are in doubt.")
    if next(found, None):
        click.echo(
            f"These are the last {len(calls)}. `trunkline calls --in-doubt --limit N` shows more.", err=True
        )
