"""`trunkline run`: one prompt, streamed to the terminal."""

import logging
import os
import sys
from pathlib import Path
from typing import Any

from trunkline.app import Gateway
from trunkline.cli.asking import Asker
from trunkline.cli.hosting import exit_with, host, on_stop_signal
from trunkline.cli.transcript import Transcript
from trunkline.config.model import ConfigError
from trunkline.events import union as ev
from trunkline.events.commands import Cancel, Prompt
from trunkline.sessions.session import CommandRefused
from trunkline.wire import codec


def run_prompt(prompt: str, as_json: bool, options: dict[str, Any]) -> int:
    for name in ("trunkline.hub", "trunkline.sessions"):  # Their warnings are events too.
        logging.getLogger(name).setLevel(logging.ERROR)
    ending = host(options, lambda gateway: _run(gateway, prompt, as_json))
    if isinstance(ending, Exception):
        exit_with(ending)
    return 0 if ending == "completed" else 1


async def _run(gateway: Gateway, prompt: str, as_json: bool) -> str | Exception:
    try:
        session = gateway.open_session(Path.cwd(), {})
        session.send(Prompt(text=prompt))
    except (ConfigError, CommandRefused) as mistake:
        return mistake
    on_stop_signal(lambda: session.send(Cancel()))
    show = _print_json if as_json else Transcript().show
    asker = Asker(session.send)
    try:
        async for batch in session.events():
            for event in batch:
                show(event)
                if isinstance(event, ev.Done):
                    sys.stdout.flush()
                    return event.result.status
                asker.notice(event)
            sys.stdout.flush()
    except BrokenPipeError:  # As in `trunkline run … | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return "cancelled"


def _print_json(event: ev.Event) -> None:
    sys.stdout.buffer.write(codec.encode(event.to_wire()) + b"\n")
