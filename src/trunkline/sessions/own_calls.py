"""An engine's calls to the tools that the gateway answers itself. They never ask, and reach no server."""

import asyncio
from collections.abc import Callable

from trunkline.events import union as ev
from trunkline.hub.context import own_tools
from trunkline.hub.context.results import RESULT_KEY
from trunkline.hub.context.toolbox import Toolbox, Wish
from trunkline.hub.outcome import Outcome, text_result
from trunkline.sessions import cards
from trunkline.sessions.ids import new_id
from trunkline.sessions.run import Run
from trunkline.wire import codec


class OwnCalls:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._open: dict[asyncio.Task[None], Callable[[str], None]] = {}

    def begin(
        self, wish: Wish, run: Run, parent: str | None, reply: Callable[[Outcome], None]
    ) -> Callable[[str], None] | None:
        """Also shows a call that `call_tool` refused. Returns a function that cancels, if it is not over."""
        start = ev.ToolStart(
            tool_call_id=new_id("call"), tool_name=wish.name, args=wish.arguments, parent_tool_call_id=parent
        )
        if wish.refusal is None:
            start.kind = "search" if wish.name == own_tools.SEARCH else "read"
        run.admit(start)

        def end(outcome: Outcome) -> None:
            run.admit(cards.end(start.tool_call_id, wish.name, _for_the_card(outcome)))
            reply(outcome)

        async def answer() -> None:
            outcome = await self._toolbox.answer(wish.name, wish.arguments)
            del self._open[task]
            end(outcome)

        def cancel(reason: str) -> None:
            if self._open.pop(task, None):
                task.cancel()
                end(Outcome(text_result(f"The call was ended: {reason}.", is_error=True)))

        if wish.refusal:
            end(wish.refusal)
            return None
        self._open[task := asyncio.create_task(answer())] = cancel
        return cancel

    def cancel_all(self, reason: str) -> None:
        for cancel in list(self._open.values()):
            cancel(reason)


def _for_the_card(outcome: Outcome) -> Outcome:
    """A card is stored, and a piece of a result may hold part of a secret, which redaction cannot know."""
    receipt = outcome.result.get("_meta", {}).get(RESULT_KEY)
    return Outcome(text_result(codec.to_text(receipt), is_error=False)) if receipt else outcome
