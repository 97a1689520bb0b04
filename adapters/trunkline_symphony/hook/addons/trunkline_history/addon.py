"""A Symphony add-on that gives a result to each tool call that an interrupt or a kill cut off.

Symphony stores such a call but leaves it out of the next run. Its store then counts one message too many,
and from then on drops every prompt, with the gateway's note on what may have run.
"""

import importlib
from typing import Any

_CUT_OFF = "This call was cut off before it gave a result."


def _missing_results(messages: list[Any]) -> list[Any]:
    answered = set()
    for message in reversed(messages):
        if message.role != "tool":
            unanswered = [call["id"] for call in message.tool_calls or () if str(call["id"]) not in answered]
            return [type(message)(role="tool", content=_CUT_OFF, tool_call_id=it) for it in unanswered]
        answered.add(str(message.tool_call_id))
    return []


def setup(api: Any) -> None:
    store = importlib.import_module("coding_agent.addons.persistence.jsonl").JsonlPersistence
    load = store.load_conversation

    async def load_completed(self: Any, **which: Any) -> list[Any]:
        messages = list(await load(self, **which))
        return messages + _missing_results(messages)

    store.load_conversation = load_completed
