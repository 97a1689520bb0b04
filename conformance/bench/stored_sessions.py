"""Writes a long session straight into the store, for `session/load` to replay."""

from trunkline.config.model import Retention
from trunkline.events import union as ev
from trunkline.events.commands import Prompt
from trunkline.events.parts import RunResult
from trunkline.store.journal import Heading
from trunkline.store.store import Store

EVENTS_A_RUN, CALLS_A_RUN = 10, 2


async def store_session(world, session, runs):
    """A coroutine, since the journal sets timers on the running loop."""
    store = Store(world.state, Retention())
    journal = store.sessions.create(Heading(session, "openseek", str(world.project), "Long"), [])
    for run in range(runs):
        for event in _one_run(f"run_{run}"):
            journal.write(event)
    journal.close()
    store.close()


def _one_run(run):
    yield ev.RunStart(cause="prompt", prompt=Prompt(text="Go on."), run_id=run)
    for call in (f"{run}.{number}" for number in range(CALLS_A_RUN)):
        yield ev.TextDelta(delta="Reading it. " * 10, run_id=run)
        yield ev.TextEnd(content="Reading it. " * 10, run_id=run)
        yield ev.ToolStart(tool_call_id=call, tool_name="read", args={"path": "a.py"}, run_id=run)
        yield ev.ToolEnd(
            tool_call_id=call, tool_name="read", is_error=False, output="line\n" * 100, run_id=run
        )
    yield ev.Done(result=RunResult(status="completed"), run_id=run)
