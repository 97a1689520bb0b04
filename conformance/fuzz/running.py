"""What the harnesses share: a temporary folder, and an event loop on which no exception goes unseen."""

import asyncio
import atexit
import logging
import shutil
import tempfile
from collections.abc import Coroutine
from functools import cache
from pathlib import Path
from typing import Any


@cache
def scratch() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="trunkline-fuzz-")).resolve()
    atexit.register(shutil.rmtree, folder)
    return folder


class _Faults(logging.Handler):
    """The gateway and asyncio both log an unexpected exception, and go on."""

    def __init__(self) -> None:
        super().__init__()
        self.errors: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.errors.append(record.exc_info[1])


def run(scenario: Coroutine[Any, Any, None]) -> None:
    logging.root.addHandler(faults := _Faults())
    try:
        asyncio.run(scenario)
    finally:
        logging.root.removeHandler(faults)
        if faults.errors:
            raise faults.errors[0]


async def settle() -> None:
    """Let the tasks that wait only for each other finish."""
    for _ in range(8):
        await asyncio.sleep(0)
