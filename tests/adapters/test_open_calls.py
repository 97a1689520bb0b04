"""An engine cannot open tool calls without end."""

import pytest

from tests.adapters.acp.engine.agents import call
from trunkline.interfaces.engine import MOST_OPEN_CALLS
from trunkline.interfaces.workspace import Workspace
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.wire import CallReport


@pytest.mark.full
async def test_an_engine_is_stopped_at_the_call_past_the_limit(world, converse):
    starts = [
        {"type": "tool_start", "toolCallId": str(it), "toolName": "sh"} for it in range(MOST_OPEN_CALLS + 1)
    ]
    client = await converse(*world.events_engine({"go": [{"raw": starts}], "again": [{"text": "back"}]}))
    client.begin("go")
    error = (await client.next("done"))["result"]["error"]
    assert error["code"] == "engine_stopped" and "4096 were open" in error["message"]
    assert len(client.events("tool_start")) == len(client.events("tool_end")) == 4096
    client.begin("again")
    assert (await client.next("done"))["result"]["status"] == "completed"


def test_an_agents_calls_that_are_held_back_are_shown_past_the_limit(tmp_path):
    calls = Calls(Workspace(tmp_path), (), lambda tool: False, is_gateway=False)
    reports = [CallReport.from_wire(call(str(it), "sh")["update"]) for it in range(MOST_OPEN_CALLS + 1)]
    *held, last = [calls.hear(it, announces=True) for it in reports]
    assert not any(held)
    assert [it.type for it in last] == ["tool_start"] * len(reports)
    assert not calls.open
