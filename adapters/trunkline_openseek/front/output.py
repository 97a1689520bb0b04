"""What the front gives out: lines for stdout, and items for the session log."""

from dataclasses import dataclass

from trunkline.events.record import Json
from trunkline_openseek import wire


@dataclass(frozen=True)
class Item:
    kind: str
    payload: Json


Output = list[wire.Line | Item]
"""In order: a UI may look for an item as soon as it has read the line after it."""


def runtime_notice(text: str) -> Item:
    return Item("runtime_notice", {"content": text})


def count(number: int | None) -> int:
    """The dialect's counts have 32 bits, and 0 stands for unknown."""
    return min(max(number or 0, 0), 2**31 - 1)
