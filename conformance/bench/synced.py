"""The section `synced`: calls that reach the disk before they are sent, beside a client's plain call."""

import json
import shlex
import sqlite3
from contextlib import closing
from functools import partial

from conformance.bench.caller import PHASE_SEC, calling
from conformance.bench.editor import editing
from conformance.bench.gateways import config, trunkline
from conformance.bench.plan import scratch_world
from conformance.bench.processes import HERE, program
from conformance.bench.tables import at_least, at_most, figure_table, target_table
from tests.support.postgres import free_port
from tests.support.world import TRUNKLINE

STDIO, HTTP, ENGINE, KEYED = "On stdio", "On HTTP", "An engine's", ", with a key"


def measure(plan):
    turns = {
        place + suffix: partial(_client, place == HTTP, bool(suffix))
        for place in (HTTP, STDIO)
        for suffix in (KEYED, "")
    }
    turns[ENGINE] = _engine
    seconds = PHASE_SEC * plan.effort
    return plan.take_turns({name: partial(it, seconds) for name, it in turns.items() if plan.wants(name)})


def report(rounds):
    targets = [
        *((it + KEYED, it, "calls_a_second", at_least(0.5)) for it in (HTTP, STDIO)),
        *((ENGINE, STDIO, it, at_most(3)) for it in ("p50_us", "loaded_us")),
    ]
    return [figure_table(rounds), target_table(rounds, targets)]


def _client(is_on_http, is_keyed, seconds):
    port = free_port() if is_on_http else None
    with scratch_world() as world:
        with calling(trunkline(world, port), world, port) as (_, caller):
            caller.list_tools()
            caller.is_keyed = is_keyed
            figures = caller.time_calls(seconds)
        with closing(sqlite3.connect(next(world.home.parent.rglob("trunkline.db")))) as store:
            assert store.execute("SELECT count(*) FROM keys").fetchone() == (caller.calls * is_keyed,)
    return figures


def _engine(seconds):
    engine = shlex.join(["env", f"PYTHONPATH={HERE.parent.parent}", *program("calling_engine")])
    with scratch_world() as world:
        command = [TRUNKLINE, "acp", "--engine", "events", "--engine-command", engine, *config(world)]
        with editing(command, world) as (_, editor):
            figures = json.loads("".join(editor.prompt(editor.open(), str(seconds))))
            ended = [it for it in editor.updates("tool_call_update") if it.get("status") == "completed"]
            assert len(editor.updates("tool_call")) == len(ended) == figures.pop("calls")
    return figures
