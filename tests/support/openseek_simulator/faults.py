"""How errors and aborts look from outside a MoonBit program."""

import os

from .jsonl import dumps


def failure(file: str, message: str) -> str:
    return f"Failure({file}.mbt:1:5-1:18@simulator/openseek/{file} FAILED: {message})"


def abort_on_lone_surrogate(value: object) -> None:
    """openseek's UTF-8 encoder aborts the process, with no event and no log item."""
    try:
        dumps(value).encode()
    except UnicodeEncodeError:
        os.write(
            2, b"abort\n    at utf8.encode (simulator.mbt:1:1)\n    at Writer.write (simulator.mbt:2:1)\n"
        )
        os._exit(1)
