"""The `trunkline` command.

An editor waits for `acp` and `mcp` to start, so every other command's module is imported only when that
command is used. Until then a `_Placeholder` stands in the list, for help and completion.
"""

import importlib
import os
from typing import Any

import click
from click.shell_completion import shell_complete

from trunkline import __version__, plugins
from trunkline.cli import fronts
from trunkline.cli.hosting import ProcessRunner

_INTERRUPTED = 130  # As a shell reports it.
# Each command's module under `cli`, and the first sentence of its help.
_LOADED_ON_USE = {
    "approve": ("store.decide", "List the held calls, or let one run once."),
    "calls": ("store.calls", "List the MCP calls in the ledger, oldest first."),
    "check": ("standalone", "Check that a recorded stream of events obeys the laws."),
    "demo": ("standalone", "Show the whole path offline, with a simulated engine."),
    "doctor": ("doctor.command", "Check the config, engines, servers and store, and say how to mend them."),
    "grants": ("store.grants", "List or revoke what is always allowed."),
    "login": ("login", "Log in to a remote server, given by name or URL, in your browser."),
    "logins": ("store.logins", "List the logins that a gateway keeps for its clients, or delete a client's."),
    "run": ("run.command", "Run one prompt in this folder."),
    "schema": ("standalone", "Print the JSON Schema of a config file."),
    "sessions": ("store.sessions", "List, show, export, move or delete stored sessions."),
    "settle": ("store.decide", "List the calls in doubt, or record whether one ran."),
    "setup": ("setup.command", "Add Trunkline to a host's settings, or take it out again."),
    "status": ("status", "Show every gateway that you are running, with its servers and sessions."),
    "tools": ("tools", "List each server's state and its tools."),
    "ui": ("ui", "Show servers, calls and sessions on a local page."),
    "wrap": ("wrap", "Serve one MCP server on stdio, looking like itself."),
}


class _Placeholder(click.Command):
    def __init__(self, name: str, module: str, summary: str) -> None:
        super().__init__(name, help=summary)
        self._module = module

    def load(self) -> click.Command:
        command: click.Command = getattr(
            importlib.import_module(f"trunkline.cli.{self._module}"), str(self.name)
        )
        return command


class _Commands(click.Group):
    """Each installed front that has no command here gets one."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *plugins.names("fronts")} - {"mcp-http"})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands or cmd_name not in self.list_commands(ctx):
            return self.commands.get(cmd_name)
        return fronts.installed_front(cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        return name, command.load() if isinstance(command, _Placeholder) else command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except* KeyboardInterrupt:  # A task group may have wrapped it.
            raise SystemExit(_INTERRUPTED) from None


@click.group(
    cls=_Commands,
    commands=[fronts.acp, fronts.mcp, *(_Placeholder(name, *it) for name, it in _LOADED_ON_USE.items())],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="trunkline")
@click.pass_context
def main(context: click.Context, /) -> None:
    """A protocol gateway for coding agents.

    \b
    Examples:
      trunkline demo
      trunkline setup zed --engine symphony --write
      trunkline doctor zed
    """
    if os.environ.get("NO_COLOR"):
        context.color = False
    context.obj = ProcessRunner()


@main.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, /, shell: str) -> None:
    """Print the script that completes commands and flags in a shell.

    \b
    Examples:
      eval "$(trunkline completion bash)"
      trunkline completion fish > ~/.config/fish/completions/trunkline.fish
    """
    shell_complete(context.find_root().command, {}, "trunkline", "_TRUNKLINE_COMPLETE", f"{shell}_source")


def openseek() -> None:
    """`trunkline openseek` as a program of its own, for UIs that take the name of one."""
    plugins.load("fronts", "openseek")(obj=ProcessRunner())
