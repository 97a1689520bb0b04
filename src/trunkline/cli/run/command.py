"""`trunkline run`: one prompt, streamed to the terminal."""

import logging
import os
import shlex
import sys
from pathlib import Path
from typing import Any

import anyio
import click

from trunkline.app import Gateway
from trunkline.cli.hosting import complain, exit_with, operator_access, run_gateway
from trunkline.cli.run.choices import choose, use_engine_of
from trunkline.cli.run.piped import PipedText
from trunkline.cli.run.terminal import Terminal
from trunkline.cli.run.transcript import Transcript
from trunkline.cli.waiting import until_started
from trunkline.config.errors import ConfigError
from trunkline.events import union as ev
from trunkline.events.commands import Cancel, CommandRefused, Prompt
from trunkline.interfaces.command_line import engine_options, logging_options, record_option, session_option
from trunkline.interfaces.engine import NEEDS_LOGIN, EngineError
from trunkline.redaction import REDACTOR
from trunkline.sessions.session import Session
from trunkline.text import inert
from trunkline.wire import codec
from trunkline.wire.posix.signals import on_stop_signal

_NEW_SERVER_SEC = 30


@click.command()
@click.argument("prompt", required=False)
@session_option
@click.option("--model", metavar="NAME", help="One of the engine's models.")
@click.option(
    "--mode", metavar="MODE", help="ask, read_only, accept_edits, allow_all, or one of the engine's."
)
@click.option("--stdin", "awaits_stdin", is_flag=True, help="Wait for piped text, however long it takes.")
@click.option("--json", "as_json", is_flag=True, help="Print the events, one JSON object a line.")
@engine_options()
@record_option
@logging_options
def run(prompt: str | None, session: str | None, awaits_stdin: bool, as_json: bool, **options: Any) -> None:
    """Run one prompt in this folder.

    Text that is piped in follows the prompt, or is the prompt. Permission is asked on the terminal.
    Without one, a call that needs it is refused.

    \b
    Examples:
      trunkline run --engine symphony --config servers.json "What changed today?"
      git diff | trunkline run "Review this."
      trunkline run --session 3f2a --mode accept_edits "Fix what you found."
    """
    if prompt is None and os.isatty(0) and not awaits_stdin:
        raise click.UsageError("Give a PROMPT, or pipe one in.")
    piped = PipedText()
    try:
        text = "\n\n".join(filter(None, [prompt, piped.read(waits=awaits_stdin or prompt is None)]))
    except ConfigError as mistake:
        exit_with(mistake)
    for name in ("trunkline.hub", "trunkline.sessions"):  # Their warnings are events too.
        logging.getLogger(name).setLevel(logging.ERROR)

    async def work(gateway: Gateway) -> str | Exception:
        async with operator_access(gateway, "run"):
            if session:
                use_engine_of(gateway, session)
            opened = await gateway.session(Path.cwd(), session)
            try:
                for category in ("model", "mode"):
                    if options[category] is not None:
                        await choose(opened, category, options[category])
                await _wait_for_new_servers(gateway)
                opened.send(Prompt(text=text))
            except CommandRefused as mistake:
                return mistake
            except EngineError as error:
                complain(error)
                if error.code in NEEDS_LOGIN:
                    _suggest_login(gateway, opened)
                return "failed"
            return await _follow(gateway, opened, as_json)

    status = run_gateway(options, work)
    piped.warn_if_late()
    if isinstance(status, Exception):
        exit_with(status)
    sys.exit(0 if status == "completed" else 1)


async def _wait_for_new_servers(gateway: Gateway) -> None:
    """In an editor, their tools would come in time for the next prompt. Here there is none."""
    if gateway.limits.server_wait_sec is None:  # Otherwise the session waits for as long as the user has set.
        with anyio.move_on_after(_NEW_SERVER_SEC):
            await until_started(it for it in gateway.services.servers if not it.is_remembered)


async def _follow(gateway: Gateway, session: Session, as_json: bool) -> str:
    on_stop_signal(lambda: session.send(Cancel()))
    show = _print_json if as_json else Transcript().show
    terminal = Terminal(session.send)
    has_begun = False  # The engine may get in first with a run of its own.
    async for batch in session.events():
        for event in batch:
            show(event)
            has_begun = has_begun or (isinstance(event, ev.RunStart) and event.cause == "prompt")
            if has_begun and isinstance(event, ev.Done) and not event.continues:
                sys.stdout.flush()
                if not as_json:
                    click.secho(f"Session {inert(session.id)}", dim=True, err=True)
                if (error := event.result.error) and error.code in NEEDS_LOGIN:
                    _suggest_login(gateway, session)
                return event.result.status
            terminal.notice(event)
        sys.stdout.flush()
    return "cancelled"


def _suggest_login(gateway: Gateway, session: Session) -> None:
    adapter, options = session.choice.adapter, gateway.options
    if adapter.key_variables or adapter.has_own_login:
        words = ["trunkline", "acp", "--engine", session.choice.name]
        words += [word for path in options.config_files for word in ("--config", str(path))]
        if options.engine_command and session.choice.entry != session.choice.name:
            words += ["--engine-command", REDACTOR.text(options.engine_command)]
        purpose = "log in" if adapter.has_own_login else "save a key"
        click.echo(f"To {purpose}, run: {shlex.join(words)} --login", err=True)


def _print_json(event: ev.Event) -> None:
    sys.stdout.buffer.write(codec.encode(event.to_wire()) + b"\n")
