"""Where the messages that cross a boundary are shown to `--trace`. Without it, nothing is called."""

from collections.abc import Callable
from functools import partial
from typing import Literal

Direction = Literal["in", "out"]
Tap = Callable[[bytes], None]

recorder: Callable[[str, Direction, bytes], None] | None = None
"""Set before the gateway opens."""


def tap(boundary: str, direction: Direction) -> Tap | None:
    return partial(recorder, boundary, direction) if recorder else None
