"""`trunkline status`: the running gateways."""

import asyncio
import sys

import click

from trunkline.cli.flags import json_option
from trunkline.cli.listing import counted, print_json, state_in_colour
from trunkline.control import client
from trunkline.events.record import Json
from trunkline.text import inert, one_line

_MOST_COUNTED = 100
_pid_option = click.option("--pid", type=int, help="Only the gateway with this process id.")


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def status(context: click.Context, /, as_json: bool) -> None:
    """Show every gateway that you are running, with its servers and sessions.

    \b
    Examples:
      trunkline status
      trunkline status restart files
    """
    if context.invoked_subcommand is None:
        show_status(as_json)


@status.command()
@click.argument("server")
@_pid_option
def restart(server: str, pid: int | None) -> None:
    """Restart a server now, with its entry and env file read again. Its calls in flight get their verdicts.

    \b
    Example:
      trunkline status restart files
    """
    _tell_gateways("restart", {"server": server}, pid)


@status.command()
@_pid_option
def reload(pid: int | None) -> None:
    """Read the config again, with its env files. An edit to the config itself needs no command.

    \b
    Example:
      trunkline status reload
    """
    _tell_gateways("reload", {}, pid)


def show_status(as_json: bool) -> None:
    statuses = asyncio.run(client.statuses())
    if as_json:
        print_json(statuses)
        return
    if not statuses:
        click.echo("No gateway is running.", err=True)
    for status in statuses:
        _print(status)
    held, doubts = asyncio.run(_count_waiting(statuses))
    if held:
        click.secho(f"Held calls: {held}. `trunkline approve` lists them.", fg="yellow")
    if doubts:
        count = f"{_MOST_COUNTED} or more" if doubts >= _MOST_COUNTED else doubts
        click.secho(f"Calls in doubt: {count}. `trunkline settle` lists them.", fg="yellow")


async def _count_waiting(statuses: list[Json]) -> tuple[int, int]:
    """The gateways are asked, since to open their store here might upgrade it under them."""
    held: set[str] = set()
    doubts: set[str] = set()
    for pid in {tuple(it["config"]): it["pid"] for it in statuses if "error" not in it}.values():
        try:
            held |= {it["callId"] for it in await client.ask(pid, "held", {}) if "approvedUntil" not in it}
            found = await client.ask(pid, "calls", {"only": "in_doubt", "limit": _MOST_COUNTED})
            doubts |= {it["callId"] for it in found}
        except client.ControlError as error:
            click.echo(inert(f"{pid}: Its held calls and doubts are not counted: {error}"), err=True)
    return len(held), len(doubts)


def _tell_gateways(method: str, params: Json, pid: int | None) -> None:
    def is_meant(status: Json) -> bool:
        has_server = "server" not in params or params["server"] in [it["server"] for it in status["servers"]]
        return has_server and pid in (None, status["pid"])

    async def tell() -> list[bool]:
        return [await _tell(it["pid"], method, params) for it in filter(is_meant, await client.statuses())]

    if not (outcomes := asyncio.run(tell())):
        click.echo(
            "trunkline: No such gateway or server is running. `trunkline status` lists them.", err=True
        )
    sys.exit(0 if outcomes and all(outcomes) else 1)


async def _tell(pid: int, method: str, params: Json) -> bool:
    try:
        answer = await client.ask(pid, method, params)
    except client.ControlError as error:
        click.echo(inert(f"{pid}: {error}"), err=True)
        return False
    click.echo(
        f"{pid}: {'restarting' if method == 'restart' else 'reloaded' if answer['changed'] else 'no change'}"
    )
    if mistake := answer.get("configError"):
        click.secho(inert(f"{pid}: Part of the config is not in use: {mistake}"), fg="yellow", err=True)
    return True


def _print(status: Json) -> None:
    facts = [status.get(key) for key in ("front", "engine", "url", "cwd", "error")]
    click.secho(inert("  ".join([str(status["pid"]), *filter(None, facts)])), bold=True)
    if error := status.get("configError"):
        click.secho(inert(f"  Part of the config is not in use: {error}"), fg="yellow")
    for name, error in status.get("failingTasks", {}).items():
        click.secho(inert(f"  A background task is failing, {name}: {one_line(error, 300)}"), fg="yellow")
    names = [
        it["server"] + (f" (client {it['client']})" if "client" in it else "") for it in status["servers"]
    ]
    width = max(map(len, names), default=0)
    for name, it in zip(names, status["servers"], strict=True):
        counts = f"{counted(it['tools'], 'tool')}, {counted(it['callsInFlight'], 'call')} in flight"
        restarts = f", restarted {counted(it['starts'] - 1, 'time')}" if it["starts"] > 1 else ""
        summary = f"{it['kind']}: {one_line(it['detail'], 300)}" if "kind" in it else counts + restarts
        click.echo(f"  {inert(name):{width}}  {state_in_colour(it['state'])}  {inert(summary)}")
        for problem in it.get("problems", ()):
            click.secho(inert(f"    {problem}"), fg="yellow")
    for it in status["sessions"]:
        state = "running" if it["running"] else "idle"
        click.echo(inert(f"  session {it['sessionId'][:8]}  {state}  {it.get('title', it['cwd'])}"))
