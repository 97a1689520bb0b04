"""Measures Trunkline beside its rivals, and prints Markdown. Exits 1 if a target is missed."""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from conformance.bench import (
    acp,
    calls,
    changes,
    checkpoints,
    launch,
    oidc,
    postgres,
    remote,
    scale,
    search,
    synced,
    windows,
)
from conformance.bench.chart import draw
from conformance.bench.gateways import SUPERGATEWAY
from conformance.bench.isolation import ISOLATED, can_isolate, is_isolated
from conformance.bench.page import conditions, with_report
from conformance.bench.plan import Plan
from conformance.bench.tables import MISSED

SECTIONS = {
    "launch": (launch.measure, launch.report),
    "windows": (windows.measure, windows.report),
    "stdio": (
        calls.measure_stdio,
        partial(calls.report, most_p50=1.4, most_loaded=1.8, footprint=calls.STDIO_FOOTPRINT),
    ),
    "http": (
        calls.measure_http,
        partial(calls.report, most_p50=1.5, most_loaded=2.2, footprint=calls.HTTP_FOOTPRINT),
    ),
    "synced": (synced.measure, synced.report),
    "remote": (remote.measure, remote.report),
    "acp": (acp.measure, acp.report),
    "scale": (scale.measure, scale.report),
    "changes": (changes.measure, changes.report),
    "checkpoints": (checkpoints.measure, checkpoints.report),
    "search": (search.measure, search.report),
    "postgres": (postgres.measure, postgres.report),
    "oidc": (oidc.measure, oidc.report),
}


def parse(arguments):
    parser = argparse.ArgumentParser("python -m conformance.bench", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; all by default")
    add("--rounds", type=int, default=5, metavar="N")
    add("--only", default="", metavar="RIVAL,...", help="the rivals, or rows of scale, whose names start so")
    add("--effort", type=float, default=1, metavar="FACTOR", help="multiplies every duration and size")
    add("--json", type=Path, metavar="FILE", help="save the raw rounds")
    add("--chart", type=Path, metavar="FILE", help="draw the sections stdio and http as SVG")
    add("--update", type=Path, metavar="FILE", help="rewrite the tables between this page's markers")
    options = parser.parse_args(arguments)
    options.sections = options.sections or list(SECTIONS)
    if unknown := [it for it in options.sections if it not in SECTIONS]:
        parser.error(f"no such section: {', '.join(unknown)}")
    if options.rounds < 1 or options.effort <= 0:
        parser.error("--rounds and --effort must be above 0")
    if options.chart and not {"stdio", "http"} & set(options.sections):
        parser.error("--chart needs the section stdio or http")
    return options


def measure(section, plan):
    if section == "http" and plan.wants(SUPERGATEWAY) and not is_isolated() and can_isolate():
        with tempfile.NamedTemporaryFile() as saved:
            flags = [f"--rounds={plan.rounds}", f"--only={','.join(plan.only)}", f"--effort={plan.effort}"]
            command = [sys.executable, "-m", __package__, section, *flags, "--json", saved.name]
            subprocess.run([*ISOLATED, *command], stdout=subprocess.DEVNULL)
            return json.loads(saved.read() or sys.exit("The http section failed."))[section]
    return SECTIONS[section][0](plan)


def main(arguments=None):
    options = parse(arguments)
    plan = Plan(options.rounds, tuple(filter(None, options.only.lower().split(","))), options.effort)
    results, reports = {}, {}
    for section in options.sections:
        note = conditions(plan)
        results[section] = measure(section, plan)
        reports[section] = "\n\n".join(filter(None, [*SECTIONS[section][1](results[section]), note]))
        print(f"## {section}\n\n{reports[section]}\n", flush=True)
        if options.json:
            options.json.write_text(json.dumps(results, indent=1))
        if options.update:
            options.update.write_text(with_report(options.update.read_text(), section, reports[section]))
    if options.chart:
        options.chart.write_text(draw(results))
    return int(any(MISSED in it for it in reports.values()))


if __name__ == "__main__":
    sys.exit(main())
