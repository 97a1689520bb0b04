"""Rounds as Markdown. A round maps each rival to its figures, and a ratio never spans two rounds."""

from statistics import median

HEADINGS = {
    "cpu_us": "The gateway's CPU time, µs",
    "p50_us": "p50, µs",
    "loaded_us": "Each of 32 in flight, µs",
    "calls_a_second": "Calls a second",
    "launch_ms": "Launch, ms",
    "first_list_ms": "Launch to the first list, ms",
    "first_call_ms": "Launch to the first call's answer, ms",
    "resident_mb": "Memory, MB",
    "tools": "Tools in a window",
    "pss_mb": "Total memory (PSS), MB",
    "deltas_a_second": "Text deltas a second",
    "first_run_ms": "Launch to the first run's end, ms",
    "run_ms": "A later run, ms",
}
MISSED = "**missed**"


def figures(rounds, rival, measure):
    return [it[rival][measure] for it in rounds]


def ratios(rounds, rival, base, measure):
    return [it[rival][measure] / it[base][measure] for it in rounds]


def spread(values):
    middle = median(values)
    form = ",.0f" if middle >= 100 else ".1f" if middle >= 10 else ".2f"
    if len(values) == 1:
        return f"{middle:{form}}"
    return f"{middle:{form}} ({min(values):{form}} to {max(values):{form}})"


def table(headings, rows):
    """Nothing, if there are no rows."""
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(headings)} |", "|---" * len(headings) + "|", *lines]) if lines else ""


def figure_table(rounds):
    measures = [it for it in HEADINGS if any(it in own for own in rounds[0].values())]
    rows = (
        [rival, *(spread(figures(rounds, rival, it)) if it in own else "" for it in measures)]
        for rival, own in rounds[0].items()
    )
    return table(["", *(HEADINGS[it] for it in measures)], rows)


def at_most(limit):
    return f"at most {limit}", lambda ratio: ratio <= limit


def at_least(limit):
    return f"at least {limit}", lambda ratio: ratio >= limit


def below(limit):
    return f"below {limit}", lambda ratio: ratio < limit


def above(limit):
    return f"above {limit}", lambda ratio: ratio > limit


def judged(values, target):
    """The cells for some ratios, their target and the verdict on their median."""
    wording, is_met = target
    return [spread(values), wording, "met" if is_met(median(values)) else MISSED]


def target_table(rounds, targets):
    """A target is (rival, base, measure, bound). One whose rivals did not both run is not shown."""
    rows = (
        [f"{rival} ÷ {base}", HEADINGS[measure], *judged(ratios(rounds, rival, base, measure), bound)]
        for rival, base, measure, bound in targets
        if {rival, base} <= rounds[0].keys()
    )
    return table(["", "Measure", "Ratio", "Target", "Verdict"], rows)
