"""`trunkline tools`: the roster and each server's state, one call by hand, and accepting held tools."""

import logging
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from trunkline.app import Gateway
from trunkline.cli.flags import json_option, own_or_outer, with_outer
from trunkline.cli.hosting import run_gateway
from trunkline.cli.listing import print_json, state_in_colour
from trunkline.cli.run.terminal import Terminal
from trunkline.cli.store.accept import accept
from trunkline.cli.waiting import until_started
from trunkline.config.errors import ConfigError
from trunkline.events.commands import Answer
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.ids import new_id
from trunkline.events.record import Json
from trunkline.hub import awaitable
from trunkline.hub.calls.call import Call
from trunkline.hub.hub import Hub
from trunkline.hub.naming import wanted_name
from trunkline.interfaces.command_line import (
    config_option,
    logging_options,
)
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.hub import ClientProfile
from trunkline.interfaces.outcome import NOT_FOUND, Outcome
from trunkline.sessions.tools import open_call
from trunkline.text import inert, one_line
from trunkline.wire import codec

_LOGIN_COMMAND = re.compile(r"Run (`trunkline login [^`]+`.*?) to log in")


@click.group(invoke_without_command=True)
@json_option
@config_option
@logging_options
@click.pass_context
def tools(context: click.Context, /, as_json: bool, **options: Any) -> None:
    """List each server's state and its tools.

    \b
    Example:
      trunkline tools --config servers.json
    """
    if context.invoked_subcommand is None:
        _list_tools(as_json, options)


tools.add_command(accept)


@tools.command()
@click.argument("name")
@click.argument("arguments", metavar="[JSON]", default="{}")
@json_option
@config_option
@logging_options
def call(name: str, arguments: str, as_json: bool, config_files: tuple[Path, ...], **log_flags: Any) -> None:
    """Call one tool.

    \b
    Example:
      trunkline tools call files__read_file '{"path": "a.txt"}'
    """
    options = with_outer(config_files) | {flag: own_or_outer(flag) for flag in log_flags}
    sys.exit(_call_tool(name, arguments, own_or_outer("as_json"), options))


def _list_tools(as_json: bool, options: dict[str, Any]) -> None:
    async def show(gateway: Gateway) -> None:
        hub = await _open_hub(gateway)
        (_print_json if as_json else _print_servers)(hub)

    logging.getLogger("trunkline.hub").setLevel(logging.WARNING if as_json else logging.ERROR)
    run_gateway(options, show)


def _call_tool(name: str, arguments: str, as_json: bool, options: dict[str, Any]) -> int:
    async def work(gateway: Gateway) -> int:
        try:
            parsed = codec.decode(arguments.encode(errors="surrogateescape"), gateway.limits.max_nesting)
        except codec.Malformed as error:
            raise ConfigError(
                f"The arguments are {error}. Give them as a JSON object, in single quotes."
            ) from None
        if not isinstance(parsed, dict):
            raise ConfigError("""The arguments must be a JSON object, such as '{"path": "a.txt"}'.""")
        hub = await _open_hub(gateway, until_it_has=name)
        made = hub.new_call(new_id("call"), {"name": name, "arguments": parsed}, Requester())
        outcome = await awaitable.finish(made, partial(_ask, made), _progress_printer())
        if outcome.error_code == NOT_FOUND:
            missing = f"There is no tool named {name!r}. `trunkline tools` lists them."
            raise ConfigError("\n".join([missing, *_logins_due(hub)]))
        _print_result(made, outcome, as_json)
        return int(outcome.is_error)

    logging.getLogger("trunkline.hub.calls.delivery").setLevel(logging.ERROR)  # The verdict is the output.
    return run_gateway(options, work)


async def _open_hub(gateway: Gateway, until_it_has: str | None = None) -> Hub:
    hub = gateway.services.hubs.open("hub:tools", ClientProfile.rooted_at(Path.cwd()))
    if until_it_has is None:  # A listing by hand is to show what the servers offer now.
        for member in hub.members:
            member.server.use()
    await awaitable.wait_for_servers(hub, until_it_has)
    if until_it_has is not None and until_it_has not in hub.roster.routes:
        await until_started(
            it.server for it in hub.members if until_it_has.startswith(wanted_name(it.prefix, ""))
        )
        hub.refresh()
        await hub.settle_holds()
    return hub


def _logins_due(hub: Hub) -> list[str]:
    """A team's gateway lists none of a server's tools before the login, and says so in its instructions."""
    return [
        f"The server {member.name} has more tools after a login: {one_line(command, 300)}"
        for member in hub.members
        for command in _LOGIN_COMMAND.findall(member.server.instructions or "")
    ]


def _print_json(hub: Hub) -> None:
    print_json(record.to_wire() for record in (*hub.reports.values(), *hub.roster.tools))


def _print_servers(hub: Hub) -> None:
    if not hub.reports:
        click.echo("No servers are configured. Name a file with --config.")
    for name, report in sorted(hub.reports.items()):
        routes = [route for route in hub.roster.usable.values() if route.member.name == name]
        summary = (
            f"{len(routes)} tool{'s' * (len(routes) != 1)}"
            if report.state == "ready"
            else report.kind and f"{report.kind}: {report.detail}"
        )
        state = state_in_colour(report.state)
        click.echo(f"{click.style(inert(name), bold=True)}  {state}  {inert(summary or '')}".rstrip())
        width = max((len(route.name) for route in routes), default=0)
        for route in routes:
            description = one_line(route.definition.get("description") or "", 100)
            click.echo(f"  {route.name:{width}}  {inert(description)}".rstrip())
    for problem in (*hub.problems, *_logins_due(hub)):
        click.secho(inert(problem), fg="yellow")


def _print_result(call: Call, outcome: Outcome, as_json: bool) -> None:
    if as_json:
        print_json([outcome.result])
    else:
        text = open_call.end_event(call.id, call.name, outcome).output_text() or codec.to_text(outcome.result)
        click.echo(inert(text), err=outcome.is_error)


def _ask(call: Call, options: list[PermissionOption]) -> None:
    def settle(answer: Answer) -> None:
        call.settle(next((it for it in options if it.option_id == answer.option_id), None))

    Terminal(settle).notice(open_call.permission(call, "ask", options))


def _progress_printer() -> Callable[[Json], None]:
    """A waiting call repeats its message each second, for the sake of a client's timeout."""
    last = None

    def show(progress: Json) -> None:
        nonlocal last
        if isinstance(message := progress.get("message"), str) and message != last:
            click.echo(inert(one_line(last := message, 200)), err=True)

    return show
