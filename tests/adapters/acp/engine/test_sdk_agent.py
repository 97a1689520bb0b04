"""A peer that we did not write: an agent on the official ACP and MCP SDKs."""

import sys
from pathlib import Path

import pytest

from tests.adapters.acp.engine.agents import behind
from tests.support.world import ALLOW_ALL, editors_server, until


@pytest.mark.full
async def test_it_finishes_a_run_with_a_permission_request_a_file_and_a_failed_hub_call(world, launch):
    flags = behind(sys.executable, str(Path(__file__).with_name("sdk_agent.py")))
    editor = await launch(*flags, *world.config(ALLOW_ALL), capabilities={"fs": {"readTextFile": True}})
    thread = await editor.open(editors_server())
    editor.answer_with = "yes"
    run = thread.begin("go")
    [read] = await until(lambda: [it for it in editor.messages if it.get("method") == "fs/read_text_file"])
    editor.send(id=read["id"], result={"content": "unsaved"})
    assert await run == "end_turn"
    assert thread.text().startswith("go yes unsaved The call to die on server files failed")
    assert [card["title"] for card in thread.cards()] == [
        "Read notes",
        "files: die: may have run (connection_closed)",
    ]
