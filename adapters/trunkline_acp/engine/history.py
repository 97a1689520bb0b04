"""Turns the replay of an agent's session into the events of its runs. No I/O."""

from pathlib import Path

from trunkline.events import union as ev
from trunkline.events.commands import Image, Prompt
from trunkline.events.parts import RunResult
from trunkline.events.record import Json
from trunkline.sessions.workspace import Workspace
from trunkline_acp.engine import settings
from trunkline_acp.engine.calls import Calls
from trunkline_acp.engine.content import in_words
from trunkline_acp.engine.greeting import Agent
from trunkline_acp.engine.translate import Translator


def replay(updates: list[Json], agent: Agent, cwd: Path) -> list[ev.Event]:
    calls = Calls(Workspace(cwd), (), lambda tool: False, is_gateway=agent.is_gateway)
    translator = Translator(agent, calls)
    events: list[ev.Event] = []
    prompt: Prompt | None = None
    message_id = None

    def end_run() -> list[ev.Event]:
        return [*calls.run_ended(), ev.Done(result=RunResult(status="completed"))]

    for update in updates:
        kind = update.get("sessionUpdate")
        if kind == "user_message_chunk":
            if prompt is None or update.get("messageId") != message_id:
                prompt, message_id = Prompt(text=""), update.get("messageId")
                events += [*end_run(), ev.RunStart(cause="prompt", prompt=prompt)]
            _extend(prompt, update.get("content"))
        elif kind not in settings.UPDATES:
            prompt = None
            events += translator.translate(update)
    return [*events, *end_run()]


def _extend(prompt: Prompt, block: object) -> None:
    match block:
        case {"type": "image", "data": str(data), "mimeType": str(media_type)}:
            prompt.attachments = [*(prompt.attachments or ()), Image(media_type=media_type, data=data)]
        case _:
            prompt.text += in_words(block)
