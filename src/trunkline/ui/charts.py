"""Each server's latency and failures over a period."""

import math
from collections import Counter, defaultdict
from typing import Literal

from trunkline.events.record import Json
from trunkline.store.ledger import Ledger, Timing

Span = Literal["hour", "day", "week", "month"]

_SECONDS_AND_BARS: dict[Span, tuple[int, int]] = {
    "hour": (60, 60),
    "day": (1800, 48),
    "week": (10_800, 56),
    "month": (43_200, 60),
}
# The time until a failure is that of a deadline or a crash, and a refused call never reached the server.
_ANSWERED = ("ok", "error", "input_required")


def charts_by_server(ledger: Ledger, span: Span, now: float) -> Json:
    width, count = _SECONDS_AND_BARS[span]
    start = (now // width + 1 - count) * width
    servers: defaultdict[str, list[list[Timing]]] = defaultdict(lambda: [[] for _ in range(count)])
    for call in ledger.timings(start):
        if call.standing not in ("running", "refused"):
            # A clock that was set back leaves calls in the future.
            servers[call.server][min(int((call.started - start) // width), count - 1)].append(call)
    charts = [
        {"server": name, "bars": list(map(_figures, bars)), **_figures([it for bar in bars for it in bar])}
        for name, bars in sorted(servers.items())
    ]
    return {"startMs": start * 1000, "barMs": width * 1000, "servers": charts}


def _figures(calls: list[Timing]) -> Json:
    standings = Counter(it.standing for it in calls)
    took = sorted(it.ended - it.started for it in calls if it.ended and it.standing in _ANSWERED)
    return {
        "calls": len(calls),
        "errors": standings["error"],
        "failed": standings["failed"],
        "inDoubt": standings["in_doubt"],
        "medianMs": _percentile_ms(took, 0.5),
        "p95Ms": _percentile_ms(took, 0.95),
    }


def _percentile_ms(ascending_sec: list[float], share: float) -> float | None:
    return (
        round(ascending_sec[math.ceil(len(ascending_sec) * share) - 1] * 1000, 1) if ascending_sec else None
    )
