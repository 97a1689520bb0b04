"""The signals that ask this process to stop, and the names of those that ended another."""

import asyncio
import signal
from collections.abc import Callable


def on_stop_signal(react: Callable[[], None]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under `nohup`.
            asyncio.get_running_loop().add_signal_handler(number, react)


def signal_name(number: int) -> str | None:
    return signal.Signals(number).name if number in list(signal.Signals) else None
