"""Calls to the hub of a gateway in front of this one.

That gateway asks the user, records the call and shows its card. Doing so here too would double each.
"""

import asyncio
from collections.abc import Callable

from trunkline.events.record import Json
from trunkline.hub.connection import Asker, Respond, refusal
from trunkline.hub.delivery import Delivery, Errand
from trunkline.hub.outcome import Outcome
from trunkline.hub.roster import Route
from trunkline.sessions.ids import new_id

# The text before a call goes out through the front, and has to get there first.
_HEAD_START_SEC = 0.003


class OuterCall:
    def __init__(self, route: Route, arguments: Json, reply: Callable[[Outcome], None]) -> None:
        params = {"name": route.tool, "arguments": arguments}
        self._errand = Errand(new_id("call"), route.member, "tools/call", params, Asker(self), route)
        self._reply = reply
        self._delivery: Delivery | None = None
        self._start = asyncio.get_running_loop().call_later(_HEAD_START_SEC, self._send)

    def cancel(self, reason: str) -> None:
        self._start.cancel()
        self._reply = lambda outcome: None
        if self._delivery:
            self._delivery.cancel(reason)

    def progressed(self, progress: Json) -> None:
        pass

    def logged(self, message: Json) -> None:
        pass

    def asked(self, question: Json, respond: Respond) -> None:
        respond(refusal("A gateway asks its own user."))

    def _send(self) -> None:
        self._delivery = Delivery(self._errand, self, lambda outcome: self._reply(outcome))
        self._delivery.start()
