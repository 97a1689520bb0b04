"""`trunkline tools`: the roster and each server's state, and one call by hand."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

import click

from trunkline.app import Gateway
from trunkline.cli.asking import Terminal
from trunkline.cli.hosting import exit_with, host
from trunkline.cli.listing import print_json, state_in_colour
from trunkline.config.model import ConfigError
from trunkline.events.commands import Answer
from trunkline.events.parts import PermissionOption
from trunkline.events.record import Json
from trunkline.hub import awaiting
from trunkline.hub.call import Call
from trunkline.hub.connection import Asker
from trunkline.hub.hub import Hub
from trunkline.hub.outcome import NOT_FOUND, Outcome
from trunkline.hub.pool import Offer
from trunkline.sessions import cards
from trunkline.sessions.ids import new_id
from trunkline.text import inert, one_line
from trunkline.wire import codec


def list_tools(as_json: bool, options: dict[str, Any]) -> None:
    async def show(gateway: Gateway) -> None:
        hub = await _open_hub(gateway)
        (_print_json if as_json else _print_table)(hub)

    logging.getLogger("trunkline.hub").setLevel(logging.WARNING if as_json else logging.ERROR)
    host(options, show)


def call_tool(name: str, arguments: str, as_json: bool, options: dict[str, Any]) -> int:
    async def call(gateway: Gateway) -> Outcome:
        try:
            parsed = codec.decode(arguments.encode(errors="surrogateescape"), gateway.limits.max_nesting)
        except codec.Malformed as error:
            raise ConfigError(
                f"The arguments are {error}. Give them as a JSON object, in single quotes."
            ) from None
        if not isinstance(parsed, dict):
            raise ConfigError("""The arguments must be a JSON object, such as '{"path": "a.txt"}'.""")
        hub = await _open_hub(gateway, until_it_has=name)
        made = hub.new_call(new_id("call"), {"name": name, "arguments": parsed}, Asker())
        outcome = await awaiting.finish(made, partial(_ask, made), _print_progress)
        _print_result(made, outcome, as_json)
        return outcome

    logging.getLogger("trunkline.hub.delivery").setLevel(logging.ERROR)  # The verdict is the output.
    outcome = host(options, call)
    if outcome.error_code == NOT_FOUND:
        exit_with(ConfigError(f"There is no tool named {name!r}. `trunkline tools` lists them."))
    return int(outcome.is_error)


async def _open_hub(gateway: Gateway, until_it_has: str | None = None) -> Hub:
    hub = gateway.open_hub("hub:tools", Offer.rooted_at(Path.cwd()))
    await awaiting.wait_for_servers(hub, until_it_has)
    return hub


def _print_json(hub: Hub) -> None:
    print_json(record.to_wire() for record in (*hub.reports.values(), *hub.roster.tools()))


def _print_table(hub: Hub) -> None:
    if not hub.reports:
        click.echo("No servers are configured. Name a file with --config.")
    for name, report in sorted(hub.reports.items()):
        routes = [route for route in hub.roster.usable.values() if route.member.name == name]
        summary = (
            f"{len(routes)} tools"
            if report.state == "ready"
            else report.kind and f"{report.kind}: {report.detail}"
        )
        state = state_in_colour(report.state)
        click.echo(f"{click.style(inert(name), bold=True)}  {state}  {inert(summary or '')}".rstrip())
        width = max((len(route.name) for route in routes), default=0)
        for route in routes:
            description = one_line(route.definition.get("description") or "", 100)
            click.echo(f"  {route.name:{width}}  {inert(description)}".rstrip())
    for problem in hub.problems:
        click.secho(inert(problem), fg="yellow")


def _print_result(call: Call, outcome: Outcome, as_json: bool) -> None:
    if outcome.error_code == NOT_FOUND:
        return
    if as_json:
        print_json([outcome.result])
    else:
        text = cards.end(call.id, call.name, outcome).output_text() or codec.to_text(outcome.result)
        click.echo(inert(text), err=outcome.is_error)


def _ask(call: Call, options: list[PermissionOption]) -> None:
    def settle(answer: Answer) -> None:
        call.settle(next((it for it in options if it.option_id == answer.option_id), None))

    Terminal(settle).notice(cards.permission(call, "ask", options))


def _print_progress(progress: Json) -> None:
    if isinstance(message := progress.get("message"), str):
        click.echo(inert(one_line(message, 200)), err=True)
