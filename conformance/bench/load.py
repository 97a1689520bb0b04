"""How the time of `session/load` grows with the number of stored events."""

import asyncio
import json
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.world import TRUNKLINE, World
from trunkline.config.model import Retention
from trunkline.events import union as ev
from trunkline.events.commands import Prompt
from trunkline.events.parts import RunResult
from trunkline.store.journal import Heading
from trunkline.store.store import Store

SIZES, ROUNDS, EVENTS_A_RUN = (1000, 10_000), 11, 10


def one_run(run):
    yield ev.RunStart(cause="prompt", prompt=Prompt(text="Go on."), run_id=run)
    for call in (f"{run}.1", f"{run}.2"):
        yield ev.TextDelta(delta="Reading it. " * 10, run_id=run)
        yield ev.TextEnd(content="Reading it. " * 10, run_id=run)
        yield ev.ToolStart(tool_call_id=call, tool_name="read", args={"path": "a.py"}, run_id=run)
        yield ev.ToolEnd(
            tool_call_id=call, tool_name="read", is_error=False, output="line\n" * 100, run_id=run
        )
    yield ev.Done(result=RunResult(status="completed"), run_id=run)


def fill(world):
    store = Store(world.state, Retention())
    for size in SIZES:
        journal = store.shelf.create(Heading(str(size), "openseek", str(world.project), "Long"), [])
        for run in range(size // EVENTS_A_RUN):
            for event in one_run(f"run_{run}"):
                journal.write(event)
        journal.close()
    store.close()


async def main(world):
    fill(world)
    command = (TRUNKLINE, "acp", *world.simulator({}))
    gateway = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, env=world.env)

    async def ask(method, **params):
        began, cards = time.perf_counter(), 0
        gateway.stdin.write(json.dumps({"id": 1, "method": method, "params": params}).encode() + b"\n")
        while b'"id":1' not in (line := await gateway.stdout.readline()):
            cards += b'"tool_call"' in line
        assert "result" in json.loads(line)
        return time.perf_counter() - began, cards

    await ask("initialize", protocolVersion=1)
    times = {size: [] for size in SIZES}
    for _ in range(ROUNDS + 1):
        for size in SIZES:
            seconds, cards = await ask("session/load", sessionId=str(size), cwd=str(world.project))
            assert cards == 2 * size // EVENTS_A_RUN
            times[size].append(seconds)
            await ask("session/close", sessionId=str(size))
            await asyncio.sleep(1)  # Its engine stops meanwhile, and so does not weigh on the next load.
    gateway.stdin.close()
    await gateway.wait()
    small, large = (times[size][1:] for size in SIZES)  # The first round pays for the imports.
    ratios = [many / few for few, many in zip(small, large, strict=True)]
    for name, figures, unit in (
        ("1,000 events, ms", small, 1000),
        ("10,000 events, ms", large, 1000),
        ("ratio", ratios, 1),
    ):
        low, middle, high = (pick(figures) * unit for pick in (min, statistics.median, max))
        print(f"{name}: {middle:.1f} ({low:.1f} to {high:.1f})")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root:
        asyncio.run(main(World(Path(root))))
