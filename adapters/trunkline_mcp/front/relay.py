"""Carries one request through the hub and back, with its progress, its log and its questions.

A legacy client is asked a question directly. A modern one gets it as an `input_required` result, and the
call is parked until the client repeats the request with the answer.
"""

import asyncio
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from trunkline.events.failure import FAILURE_KEY
from trunkline.events.parts import PermissionOption
from trunkline.events.record import Json
from trunkline.hub.call import Call
from trunkline.hub.connection import ORPHANED, Respond, Withdraw, refusal
from trunkline.hub.outcome import INVALID, NOT_FOUND, Outcome, text_result
from trunkline.hub.roster import Member
from trunkline.wire import codec, rpc
from trunkline_mcp import protocol
from trunkline_mcp.front import eras, keys, questions
from trunkline_mcp.front.asked import Asked, nothing_to_stop

if TYPE_CHECKING:
    from trunkline_mcp.front.relays import Relays

_PARKED_SEC = 600
_PERMISSION_SEC = 3600


class Relay:
    stop: Callable[[str], None]
    permission: object = None
    """The user's answer, if another replica asked for it."""
    is_first_round = True
    bound: Callable[[Outcome], Outcome] | None = None

    def __init__(
        self, relays: "Relays", asked: Asked, call_id: str, member: Member | None, call: Call | None
    ):
        self._relays = relays
        self._asked = asked
        self._id = call_id
        self._member = member
        self._call = call
        self._keys = count(1)
        self._waiting: dict[str, tuple[Json, Respond]] = {}
        self._sent: dict[str, rpc.Sent] = {}
        self._parked: asyncio.TimerHandle | None = None
        self._giving_up: asyncio.TimerHandle | None = None
        self._held: Outcome | None = None
        self._could_not_ask = False

    @property
    def is_portable(self) -> bool:
        """Whether no server has heard of it, so that any replica can take the user's answer."""
        return self.is_first_round and self._call is not None and self._call.awaits_user

    def progressed(self, progress: Json) -> None:
        token = protocol.meta_of(self._asked.params).get("progressToken")
        if token is not None and not self._parked:
            self._asked.notify("notifications/progress", progress | {"progressToken": token})

    def logged(self, message: Json) -> None:
        level = self._asked.asker.log_level
        if not self._parked and (level or not self._asked.is_modern) and protocol.is_loud(message, level):
            self._asked.notify("notifications/message", message)

    def ask_permission(self, options: list[PermissionOption]) -> None:
        call = self._call
        assert call
        question = questions.permission(f"Allow {call.name}?\n{codec.to_text(call.arguments)}", options)
        self._could_not_ask = not questions.can_answer(self._asked.asker.capabilities, question)

        def settle(response: Json) -> None:
            if self._giving_up:
                self._giving_up.cancel()
            call.settle(questions.choice_in(response, options))

        if self.permission is not None:
            settle({"result": self.permission})
        elif withdraw := self.asked(question, settle):  # A client on HTTP may have left without a word.
            self._giving_up = asyncio.get_running_loop().call_later(_PERMISSION_SEC, withdraw)

    def asked(self, question: Json, respond: Respond) -> Withdraw | None:
        if not questions.can_answer(self._asked.asker.capabilities, question):
            respond(refusal(f"The client does not support {question.get('method')}."))
            return None
        key = f"question{next(self._keys)}"
        self._waiting[key] = question, respond
        if not self._asked.is_modern:
            method, params = str(question.get("method")), question.get("params") or {}
            self._sent[key] = self._asked.request.peer.request(method, params, partial(self._answered, key))
        elif not self._parked:
            self._park()
        return partial(self._withdraw, key, refusal("The question was withdrawn."))

    def finished(self, ending: Outcome) -> None:
        for key in list(self._waiting):
            self._withdraw(key, ORPHANED)
        if self._parked:
            self._held = ending
        else:
            self._deliver(ending)

    def resume(self, asked: Asked, responses: object) -> None:
        self._unpark()
        self._asked, asked.stop = asked, self.stop
        if self._held:
            self._deliver(self._held)
            return
        for key, result in responses.items() if isinstance(responses, dict) else ():
            if isinstance(result, dict) and (question := self._waiting.pop(key, None)):
                question[1]({"result": result})
        if self._waiting and not self._parked:
            self._park()

    def expire(self, reason: str) -> None:
        if self._call and self.is_portable:
            self._call.hand_over()
        else:
            self.stop(reason)
        self._unpark()

    def _answered(self, key: str, reply: rpc.Reply) -> None:
        del self._sent[key]
        self._waiting.pop(key)[1](protocol.as_response(reply))

    def _withdraw(self, key: str, response: Json) -> None:
        if sent := self._sent.pop(key, None):
            self._asked.request.peer.forget(sent)
            self._asked.request.peer.notify("notifications/cancelled", {"requestId": sent.id})
        if waiting := self._waiting.pop(key, None):
            waiting[1](response)

    def _park(self) -> None:
        self._relays.parked[self._id] = self
        loop = asyncio.get_running_loop()
        self._parked = loop.call_later(_PARKED_SEC, self.expire, "the client never answered its question")
        requests = {key: question for key, (question, _) in self._waiting.items()}
        place = {"parked": self._id, "home": self._relays.id, "awaitsPermission": self.is_portable}
        self._need_input({"inputRequests": requests}, place)

    def _unpark(self) -> None:
        if self._parked:
            self._parked.cancel()
        self._parked = None
        self._relays.parked.pop(self._id, None)

    def _need_input(self, result: Json, contents: Json) -> None:
        self._relays.need_input(self._asked, result, contents)

    def _deliver(self, ending: Outcome) -> None:
        if self._member:
            self._relays.library.note_links(self._member, ending.result)
        if self.bound:
            ending = self.bound(ending)
        if ending.replay:
            ending = keys.marked(ending, takes_rounds=self._asked.is_modern)
        asked, result, self.stop = self._asked, ending.result, nothing_to_stop
        if ending.error:
            asked.fail(protocol.as_error(ending.error))
        elif ending.error_code in (NOT_FOUND, INVALID):
            asked.fail(rpc.RpcError(rpc.INVALID_PARAMS, result["content"][0]["text"]))
        elif ending.failure and self._call is None:  # Only a tool's result can say that it is an error.
            data = {FAILURE_KEY: ending.failure.to_wire()}
            asked.fail(rpc.RpcError(eras.GATEWAY_FAILED, ending.failure.explain(), data))
        elif result.get("resultType") == "input_required":
            self._need_input(
                result, {"requestState": result["requestState"]} if "requestState" in result else {}
            )
        elif self._could_not_ask:
            asked.reply(text_result(f"The tool did not run. {questions.CANNOT_ASK}", is_error=True))
        else:
            asked.reply(result)
