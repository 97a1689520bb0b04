"""`trunkline status` and its subcommands, and their flags."""

import click

from trunkline.cli.flags import json_option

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
        from trunkline.cli.status import show_status

        show_status(as_json)


@status.command()
@click.argument("server")
@_pid_option
def restart(server: str, pid: int | None) -> None:
    """Restart a server now. Its calls in flight get their verdicts.

    \b
    Example:
      trunkline status restart files
    """
    from trunkline.cli.status import tell_gateways

    tell_gateways("restart", {"server": server}, pid)


@status.command()
@_pid_option
def reload(pid: int | None) -> None:
    """Read the config again, with its env files. An edit to the config itself needs no command.

    \b
    Example:
      trunkline status reload
    """
    from trunkline.cli.status import tell_gateways

    tell_gateways("reload", {}, pid)
