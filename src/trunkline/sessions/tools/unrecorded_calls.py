"""An engine's calls that skip the gate and the ledger: to our own tools, and to a gateway in front.

That gateway asks the user, records the call and shows its card. Doing so here too would double each.
"""

import asyncio
from collections.abc import Callable

from trunkline.events import union as ev
from trunkline.events.ids import new_id
from trunkline.events.record import Json
from trunkline.hub.calls.delivery import Delivery, ServerRequest
from trunkline.hub.context import own_tools
from trunkline.hub.context.hub_tools import HubTools, ToolRequest
from trunkline.hub.context.results import RESULT_KEY
from trunkline.hub.hub import Hub
from trunkline.hub.roster import Route
from trunkline.interfaces.connection import Requester, SilentListener
from trunkline.interfaces.outcome import Outcome, text_result
from trunkline.sessions.laws.run import Run
from trunkline.sessions.tools import open_call
from trunkline.sessions.tools.wait_call import WAIT_CALL
from trunkline.wire import codec
from trunkline.wire.tasks import Tasks

# The text before a call goes out through the front, and has to get there first.
_HEAD_START_SEC = 0.003


class OwnCalls:
    def __init__(self, hub_tools: HubTools) -> None:
        self._hub_tools = hub_tools
        self._tasks = Tasks()
        self._open: dict[asyncio.Task[None], Callable[[str], None]] = {}

    def begin(
        self, tool_request: ToolRequest, run: Run, parent: str | None, reply: Callable[[Outcome], None]
    ) -> Callable[[str], None] | None:
        """Also shows a call that `call_tool` refused. Returns a function that cancels, if it is not over."""
        start = ev.ToolStart(
            tool_call_id=new_id("call"),
            tool_name=tool_request.name,
            args=tool_request.arguments,
            parent_tool_call_id=parent,
        )
        if tool_request.refusal is None:
            start.kind = "search" if tool_request.name == own_tools.SEARCH else "read"
        run.admit(start)

        def end(outcome: Outcome) -> None:
            run.admit(open_call.end_event(start.tool_call_id, tool_request.name, _for_the_card(outcome)))
            reply(outcome)

        async def answer() -> None:
            try:
                outcome = await self._hub_tools.answer(tool_request.name, tool_request.arguments)
            except Exception as error:
                cancel(f"Trunkline failed with {error!r}")
                raise
            del self._open[task]
            end(outcome)

        def cancel(reason: str) -> None:
            if self._open.pop(task, None):
                task.cancel()
                end(Outcome(text_result(f"The call was ended: {reason}.", is_error=True)))

        if tool_request.refusal:
            end(tool_request.refusal)
            return None
        self._open[task := self._tasks.start(answer())] = cancel
        return cancel

    def cancel_all(self, reason: str) -> None:
        for cancel in list(self._open.values()):
            cancel(reason)


def _for_the_card(outcome: Outcome) -> Outcome:
    """A card is stored, and a piece of a result may hold part of a secret, which redaction cannot know."""
    receipt = outcome.result.get("_meta", {}).get(RESULT_KEY)
    return Outcome(text_result(codec.to_text(receipt), is_error=False)) if receipt else outcome


class OuterCall(SilentListener):
    why_no_answer = "A gateway asks its own user."

    def __init__(self, hub: Hub, route: Route, arguments: Json, reply: Callable[[Outcome], None]) -> None:
        params = {"name": route.tool, "arguments": arguments}
        self._server_request = ServerRequest(
            new_id("call"), route.member, "tools/call", params, Requester(self), route
        )
        if route.tool != WAIT_CALL:
            self._server_request.may_send = lambda: hub.rule_now(route, arguments) != "deny"
        self._reply = reply
        self._delivery: Delivery | None = None
        self._start = asyncio.get_running_loop().call_later(_HEAD_START_SEC, self._send)

    def cancel(self, reason: str) -> None:
        self._start.cancel()
        self._reply = lambda outcome: None
        if self._delivery:
            self._delivery.cancel(reason)

    def _send(self) -> None:
        self._delivery = Delivery(self._server_request, self, lambda outcome: self._reply(outcome))
        self._delivery.start()
