"""`trunkline status`: the running gateways."""

import asyncio
import sys

import click

from trunkline.cli.listing import print_json, state_in_colour
from trunkline.control import client
from trunkline.events.record import Json
from trunkline.text import inert, one_line


def show_status(as_json: bool) -> None:
    statuses = asyncio.run(client.statuses())
    if as_json:
        print_json(statuses)
        return
    if not statuses:
        click.echo("No gateway is running.", err=True)
    for status in statuses:
        _print(status)


def tell_gateways(method: str, params: Json, pid: int | None) -> None:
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
    return True


def _print(status: Json) -> None:
    facts = [status.get(key) for key in ("front", "engine", "url", "cwd", "error")]
    click.secho(inert("  ".join([str(status["pid"]), *filter(None, facts)])), bold=True)
    if error := status.get("configError"):
        click.secho(inert(f"  The last good config is in use: {error}"), fg="yellow")
    width = max((len(it["server"]) for it in status["servers"]), default=0)
    for it in status["servers"]:
        counts = f"{it['tools']} tools, {it['callsInFlight']} calls in flight"
        restarts = f", restarted {it['starts'] - 1} times" if it["starts"] > 1 else ""
        summary = f"{it['kind']}: {one_line(it['detail'], 300)}" if "kind" in it else counts + restarts
        click.echo(f"  {inert(it['server']):{width}}  {state_in_colour(it['state'])}  {inert(summary)}")
    for it in status["sessions"]:
        state = "running" if it["running"] else "idle"
        click.echo(inert(f"  session {it['sessionId'][:8]}  {state}  {it.get('title', it['cwd'])}"))
