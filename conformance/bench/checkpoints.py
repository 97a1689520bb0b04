"""The section `checkpoints`: how long a run's first tool waits for the checkpoint of an unchanged tree."""

import time
from functools import partial
from statistics import median

import psutil

from conformance.bench.editor import editing
from conformance.bench.plan import scratch_world
from conformance.bench.tables import at_most, judged, spread, table
from tests.support.projects import git, write
from tests.support.world import TRUNKLINE, builtin

FILES, RUNS = 50_000, 7
PLAIN, IN_GIT = "Outside git", "In git"
_FILE_CLOCK_LAG_SEC = 0.01
_SETTLE_SEC = 2.5  # A file that has only just been written is read once more.


def measure(plan):
    count = plan.sized(FILES)
    with scratch_world() as plain, scratch_world() as in_git:
        files = {f"part{it % 50}/folder{it // 50 % 50}/file{it}.py": f"# {it}\n" * 100 for it in range(count)}
        write(in_git.project, files | {".gitignore": "*.log\n"})
        for command in (
            ["init"],
            ["-c", "core.bigFileThreshold=1", "add", "."],
            ["-c", "gc.auto=0", "commit", "-qm", "Begin"],
        ):
            git(in_git.project, *command)
        time.sleep(_SETTLE_SEC * min(plan.effort, 1))
        turns = {
            name: partial(_runs, it, plan.sized(RUNS)) for name, it in ((PLAIN, plain), (IN_GIT, in_git))
        }
        return {"files": count, "rounds": plan.take_turns(turns)}


def report(results):
    def added(measure):
        return [it[IN_GIT][measure] - it[PLAIN][measure] for it in results["rounds"]]

    rows = [
        ["The first tool waits", *judged(added("wait_ms"), at_most(300))],
        ["The whole run takes, with both checkpoints", spread(added("run_ms")), "", ""],
        ["CPU time of both checkpoints", spread(added("cpu_ms")), "", ""],
        ["The project's very first run takes", spread(added("first_ms")[:1]), "", ""],
    ]
    return [table([f"With {results['files']:,} unchanged files", "Added, ms", "Target", "Verdict"], rows)]


def _runs(world, runs):
    """The tool writes an ignored file, whose time says when it ran."""
    script = {"work": [builtin("write", path="ran.log", content="x"), {"text": "Done."}]}
    with editing([TRUNKLINE, "acp", *world.simulator(script)], world) as (process, editor):

        def cpu_ms():
            return (
                sum(psutil.Process(process.pid).cpu_times()[:4]) * 1000
            )  # With the children that it reaped.

        def run():
            began, used = time.time(), cpu_ms()
            editor.prompt(session, "work")
            waited = (world.project / "ran.log").stat().st_mtime - began
            assert waited > -_FILE_CLOCK_LAG_SEC, "The tool did not run."
            return {"wait_ms": waited * 1000, "run_ms": editor.seconds * 1000, "cpu_ms": cpu_ms() - used}

        session = editor.open()
        first, *later = (run() for _ in range(runs + 1))
        return {"first_ms": first["run_ms"]} | {key: median(it[key] for it in later) for key in first}
