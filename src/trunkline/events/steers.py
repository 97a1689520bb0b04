"""The numbering of steers."""

from itertools import count
from typing import Literal

from trunkline.events.ids import new_id
from trunkline.events.union import HumanInput


class Steers:
    def __init__(self) -> None:
        self._sequence = count(1)

    def report(self, delivery: Literal["applied", "blocked"], text: str | None = None) -> HumanInput:
        return HumanInput(
            input_id=new_id("input"),
            session_seq=next(self._sequence),
            carrier="steer",
            source="steer",
            delivery=delivery,
            text=text,
        )
