"""`trunkline run`: one prompt, streamed to the terminal."""

import logging
import sys
from pathlib import Path
from typing import Any

from trunkline.app import Gateway
from trunkline.cli.asking import Terminal
from trunkline.cli.hosting import attended, exit_with, host, on_stop_signal
from trunkline.cli.transcript import Transcript
from trunkline.events import union as ev
from trunkline.events.commands import Cancel, CommandRefused, Prompt
from trunkline.wire import codec


def run_prompt(prompt: str, session_id: str | None, as_json: bool, options: dict[str, Any]) -> int:
    for name in ("trunkline.hub", "trunkline.sessions"):  # Their warnings are events too.
        logging.getLogger(name).setLevel(logging.ERROR)

    async def run(gateway: Gateway) -> str | Exception:
        async with attended(gateway, "run"):
            return await _run(gateway, prompt, session_id, as_json)

    ending = host(options, run)
    if isinstance(ending, Exception):
        exit_with(ending)
    return 0 if ending == "completed" else 1


async def _run(gateway: Gateway, prompt: str, session_id: str | None, as_json: bool) -> str | Exception:
    try:
        session = await gateway.session(Path.cwd(), session_id)
        session.send(Prompt(text=prompt))
    except CommandRefused as mistake:
        return mistake
    on_stop_signal(lambda: session.send(Cancel()))
    show = _print_json if as_json else Transcript().show
    terminal = Terminal(session.send)
    async for batch in session.events():
        for event in batch:
            show(event)
            if isinstance(event, ev.Done) and not event.continues:
                sys.stdout.flush()
                return event.result.status
            terminal.notice(event)
        sys.stdout.flush()
    return "cancelled"


def _print_json(event: ev.Event) -> None:
    sys.stdout.buffer.write(codec.encode(event.to_wire()) + b"\n")
