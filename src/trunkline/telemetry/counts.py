"""Counts what the gateway notes. The SDK only reads the counts, so it need not be loaded until it is asked.

Every label is a name from the config or a word from a closed set.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from trunkline.telemetry.names import known_method

if TYPE_CHECKING:
    from trunkline.events.record import Json

REQUEST_LABELS = ("method", "server", "status", "kind", "verdict")


class Counts:
    def __init__(self) -> None:
        self.requests: Counter[tuple[str, ...]] = Counter()
        self.refusals: Counter[tuple[str, ...]] = Counter()
        self.timers: list[Callable[[float, dict[str, str]], None]] = []

    def hear(self, event: str, facts: Json) -> None:
        if event == "token_refused":
            self.refusals[facts["reason"],] += 1
        elif event == "request" and (status := facts["status"]) != "pending":
            method, server = known_method(facts.get("method")), facts.get("server", "")
            self.requests[method, server, status, facts.get("kind", ""), facts.get("verdict", "")] += 1
            for timer in self.timers:
                timer(facts["seconds"], {"method": method, "server": server})
