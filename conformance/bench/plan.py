"""What a run measures, and the order in which rivals take their turns."""

import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support.world import World


@dataclass(frozen=True)
class Plan:
    rounds: int
    only: tuple[str, ...]
    effort: float

    def wants(self, rival):
        return not self.only or rival.lower().startswith(self.only)

    def sized(self, count):
        return max(1, round(count * self.effort))

    def take_turns(self, turns):
        """Calls each turn once a round. Returns, for each round, every turn's figures by its name."""
        rounds = []
        for number in range(self.rounds):
            print(f"round {number + 1} of {self.rounds}", file=sys.stderr)
            # Every other round goes backwards, so that a drift in the machine's speed favours nobody.
            order = reversed(turns) if number % 2 else turns
            figures = {name: turns[name]() for name in order}
            rounds.append({name: figures[name] for name in turns})
        return rounds


@contextmanager
def scratch_world():
    with tempfile.TemporaryDirectory() as folder:
        yield World(Path(folder).resolve())
