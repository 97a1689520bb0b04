"""Puts a section's report into a Markdown page, with the conditions that it was measured in."""

import os
import platform
import re
from pathlib import Path


def conditions(plan):
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return (
        f"Rounds: {plan.rounds}. Effort: {plan.effort:g}. {len(os.sched_getaffinity(0))} cores of "
        f"{named[1] if named else platform.machine()}, Linux, Python {platform.python_version()}. "
        f"Load average at the start: {os.getloadavg()[0]:.1f}."
    )


def with_report(page, section, report):
    before, opening, rest = page.partition(f"<!-- {section} -->\n")
    _, closing, after = rest.partition(f"<!-- /{section} -->")
    if not closing:
        raise SystemExit(f"The page needs the lines <!-- {section} --> and <!-- /{section} -->.")
    return f"{before}{opening}\n{report}\n\n{closing}{after}"
