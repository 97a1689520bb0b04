"""The section `acp`: launch and text beside an empty SDK agent, and a whole run beside `symphony acp`."""

import json
import shlex
import time
from functools import partial
from statistics import median

from conformance.bench.editor import editing
from conformance.bench.gateways import OURS, config
from conformance.bench.plan import scratch_world
from conformance.bench.processes import program
from conformance.bench.tables import at_least, at_most, figure_table, target_table
from tests.support.world import BIN, TRUNKLINE, builtin

SDK, CONFIGURED = "SDK agent", "Trunkline, with the config"
SYMPHONY, THROUGH_US = "symphony acp", "Symphony through Trunkline"
FROM = {f"Trunkline, {kind} engine": kind for kind in ("symphony", "acp", "events")}
DELTAS, RUNS = 20_000, 7


def measure(plan):
    with scratch_world() as world:
        deltas = plan.sized(DELTAS)
        ours = [TRUNKLINE, "acp", *world.simulator({"flood": [{"text": "word ", "repeat": deltas}]})]
        flooders = {SDK: program("sdk_agent", deltas), OURS: ours, CONFIGURED: [*ours, *config(world)]}
        for name, kind in FROM.items():
            engine = shlex.join(program("flooding_engine", kind, deltas))
            flooders[name] = [TRUNKLINE, "acp", "--engine", kind, "--engine-command", engine]
        turns = {name: partial(_flood, command, world, deltas) for name, command in flooders.items()}
        symphonies = {
            SYMPHONY: [str(BIN / "symphony"), "acp"],
            THROUGH_US: [TRUNKLINE, "acp", "--engine", "symphony"],
        }
        turns |= {name: partial(_run, command, plan.sized(RUNS)) for name, command in symphonies.items()}
        return plan.take_turns({name: turn for name, turn in turns.items() if plan.wants(name)})


def report(rounds):
    targets = [
        *((ours, SDK, "launch_ms", at_most(0.33)) for ours in (OURS, CONFIGURED)),
        *((ours, SDK, "deltas_a_second", at_least(5)) for ours in (OURS, CONFIGURED, *FROM)),
        (THROUGH_US, SYMPHONY, "first_run_ms", at_most(1.25)),
        (THROUGH_US, SYMPHONY, "run_ms", at_most(1.1)),
    ]
    return [figure_table(rounds), target_table(rounds, targets)]


def _flood(command, world, deltas):
    began = time.perf_counter()
    with editing(command, world) as (_, editor):
        launch_ms = (time.perf_counter() - began) * 1000
        editor.prompt(session := editor.open(), "warm up")
        assert editor.prompt(session, "flood") == ["word "] * deltas
        return {"launch_ms": launch_ms, "deltas_a_second": deltas / editor.seconds}


def _run(command, runs):
    """A run is some text, a shell command that needs permission, and an answer that quotes its output."""
    # These are slow to import, and most uses of the harness do without them.
    from tests.support.fixtures import OFFLINE_SYMPHONY
    from tests.support.model import ScriptedModel

    with scratch_world() as world, ScriptedModel() as model:
        (world.home / ".symphony").mkdir()
        (world.home / ".symphony/config.json").write_text(json.dumps(OFFLINE_SYMPHONY))
        world.env["LOCAL_BASE_URL"] = model.url

        def run(number):
            command = builtin("bash", command=f"echo proof-{number}")
            command["tool_calls"][0]["id"] = f"call_{number}"
            steps = [{"text": ["word "] * 50, **command}, {"text": ["word "] * 50 + ["{result}"]}]
            model.script[f"task {number}."] = steps
            text = "".join(editor.prompt(session, f"task {number}."))
            assert text.count("word") == 100 and f"proof-{number}" in text, text
            return editor.seconds * 1000

        began = time.perf_counter()
        with editing(command, world) as (_, editor):
            session = editor.open()
            run(0)
            first_run_ms = (time.perf_counter() - began) * 1000
            return {"first_run_ms": first_run_ms, "run_ms": median(map(run, range(1, runs + 1)))}
