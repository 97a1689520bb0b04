"""Starts one client's relays, and takes each later round of a request to where it belongs."""

import secrets
from dataclasses import dataclass
from functools import partial

from trunkline.events.failure import Failure
from trunkline.events.record import Json
from trunkline.hub import outcome
from trunkline.hub.context.toolbox import Toolbox, Wish
from trunkline.hub.delivery import Delivery, Errand
from trunkline.hub.library import Library
from trunkline.hub.roster import Member
from trunkline.hub.verdict import Reach
from trunkline_mcp.front import keys, seals
from trunkline_mcp.front.asked import Asked
from trunkline_mcp.front.relay import Relay

_MOST_BOUNCES = 8
_ELSEWHERE = "it is waiting for an answer on another gateway, which this request did not reach"


@dataclass(slots=True)
class Round:
    params: Json
    """For the server."""
    reach: Reach
    """How far the earlier rounds got."""
    permission: object = None


def first_round(asked: Asked) -> Round | None:
    """None if it has our state, for `Relays.open` to read."""
    params = asked.forwarded()
    if asked.is_modern and "requestState" in params:
        return None
    return Round(params, Reach.SENT if "inputResponses" in params else Reach.UNSENT)


class Relays:
    def __init__(self, toolbox: Toolbox, library: Library, signer: seals.Seals) -> None:
        self.id = secrets.token_hex(8)
        self.library = library
        self.parked: dict[str, Relay] = {}
        self._seals = signer
        self._toolbox = toolbox

    def call_tool(self, asked: Asked, call_id: str, wish: Wish, opened: Round) -> None:
        params = opened.params
        if wish.is_indirect:
            params |= {"name": wish.name, "arguments": wish.arguments}
        call = self._toolbox.hub.new_call(
            call_id, params, asked.asker, keys.key_of(asked.params), opened.reach
        )
        relay = Relay(self, asked, call_id, call.route.member if call.route else None, call)
        relay.permission, relay.is_first_round = opened.permission, opened.reach is Reach.UNSENT
        if wish.max_chars or wish.is_indirect:
            relay.bound = partial(self._toolbox.bound, wish)
        relay.stop = asked.stop = call.cancel
        call.start(relay)

    async def forward(self, asked: Asked, call_id: str, member: Member, **changes: object) -> None:
        if opened := await self.open(asked):
            relay = Relay(self, asked, call_id, member, None)
            errand = Errand(
                call_id, member, asked.method, opened.params | changes, asked.asker, reach=opened.reach
            )
            delivery = Delivery(errand, relay, relay.finished)
            relay.stop = asked.stop = delivery.cancel
            delivery.start()

    async def open(self, asked: Asked) -> Round | None:
        """None if the request is seen to already, as the next round of a parked call."""
        if asked.is_modern:
            await self._seals.get_ready()
        if opened := first_round(asked):
            return opened
        params = asked.forwarded()
        contents = self._seals.open(state := params.pop("requestState"), asked.method, asked.params)
        if "parked" not in contents:
            # A yes covers one run, so a round that is sent again has to pass the gate again.
            return Round(params | contents, Reach.HEARD if await self._seals.spend(state) else Reach.SENT)
        responses = contents.get("responses") or params.pop("inputResponses", None)
        if contents["awaitsPermission"] and not await self._seals.spend(state):
            raise seals.stale("has been used, or the store that would know is away")
        if relay := self.parked.get(contents["parked"]):
            relay.resume(asked, responses)
        elif contents["home"] == self.id:
            raise seals.stale("belongs to a call that has ended")
        elif contents["awaitsPermission"]:  # Nothing was sent, so any replica can take it from here.
            return Round(
                params,
                Reach.UNSENT,
                next(iter(responses.values()), None) if isinstance(responses, dict) else None,
            )
        else:
            self._bounce(
                asked, contents | {"responses": responses, "bounces": contents.get("bounces", 0) + 1}
            )
        return None

    def need_input(self, asked: Asked, result: Json, contents: Json) -> None:
        state = self._seals.seal(contents, asked.method, asked.params)
        asked.reply(result | {"resultType": "input_required", "requestState": state})

    def close(self, reason: str) -> None:
        for relay in list(self.parked.values()):
            relay.expire(reason)

    def _bounce(self, asked: Asked, contents: Json) -> None:
        """The client comes again, perhaps to the right replica. Its answers travel in the state."""
        if contents["bounces"] <= _MOST_BOUNCES:
            self.need_input(asked, {"inputRequests": {}}, contents)
            return
        if asked.method != "tools/call":
            raise seals.stale("belongs to a request on another gateway")
        wish = self._toolbox.understand(asked.params["name"], asked.params.get("arguments") or {})
        route = self._toolbox.hub.roster.routes.get(wish.name)
        failure = Failure(
            kind="unavailable",
            delivered="yes",
            safe_to_retry=False,
            server=route.member.name if route else "",
            tool=route.tool if route else wish.name,
            call_id=contents["parked"],
            detail=_ELSEWHERE,
        )
        asked.reply(outcome.failed(failure).result)
