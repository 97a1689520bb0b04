"""A real agent behind the ACP engine: `symphony acp`, with the scripted model."""

import pytest

from tests.adapters.acp.engine.agents import behind
from tests.support.driver import each
from tests.support.editor import Failed, words
from tests.support.world import builtin, until


async def test_symphony_finishes_a_run_and_takes_a_steer_a_cancel_and_a_refused_key(world, model, launch):
    model.script = {
        "make": [
            {"reasoning": "Hm.", "text": "Making it."}
            | builtin("bash", command="touch made; echo it is there"),
            {"text": "Seen: {result}"},
        ],
        "stall": [{"text": "Well", "hold": True}],
        "refuse": [{"status": 401, "message": "bad key"}],
    }
    editor = await launch(*behind("symphony", "acp"))
    thread = await editor.open()
    run = thread.begin("make")
    ask = await editor.next_ask()
    assert "touch made; echo it is there" in words(ask["params"]["toolCall"])
    assert not (world.project / "made").exists()
    editor.answer(ask, next(it["optionId"] for it in ask["params"]["options"] if it["kind"] == "allow_once"))
    assert await run == "end_turn"
    assert (world.project / "made").exists()
    assert thread.text().startswith("Making it.Seen:")
    assert "it is there" in thread.text()
    assert thread.text("agent_thought_chunk") == "Hm."
    assert [(card["kind"], card["status"]) for card in thread.cards()] == [("execute", "completed")]

    run = thread.begin("stall")
    await until(thread.text)
    await editor.request("_session/steering", sessionId=thread.id, prompt=[{"type": "text", "text": "left"}])
    thread.cancel()
    assert await run == "cancelled"
    assert each(thread.events(), "human_input", "delivery") == ["applied"]

    with pytest.raises(Failed, match="bad key"):
        await thread.prompt("refuse")
