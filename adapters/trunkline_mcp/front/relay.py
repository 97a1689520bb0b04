"""Carries a request through the hub and back, with its progress, its questions and each later round.

A legacy client is asked a question directly. A modern one gets it as an `input_required` result, and the
call is parked until the client repeats the request with the answer.
"""

import asyncio
import secrets
from collections.abc import Callable
from functools import partial
from itertools import count
from time import monotonic

from msgspec import Struct
from msgspec.structs import replace

from trunkline.events.failure import FAILURE_KEY
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.record import Json
from trunkline.events.verdict import Reach, judge
from trunkline.interfaces.connection import ORPHANED, Respond, Withdraw, refusal
from trunkline.interfaces.heartbeat import Heartbeat
from trunkline.interfaces.outcome import INVALID, NOT_FOUND, Outcome, failed, invalid
from trunkline.interfaces.questions import can_answer
from trunkline.interfaces.tools import Cancel, PendingCall
from trunkline.wire import codec, rpc
from trunkline_mcp import protocol
from trunkline_mcp.front import questions, revisions
from trunkline_mcp.front.progress import ProgressCounter
from trunkline_mcp.front.request import ClientRequest, nothing_to_stop
from trunkline_mcp.front.request_state import (
    ParkedCall,
    RequestState,
    RequestStateSigner,
    ServersRound,
    stale,
)

_PARKED_SEC = 600
_PERMISSION_SEC = 3600
_MOST_BOUNCES = 8
_REPLAY_KEY = "trunkline/replay"
_AWAITS_INPUT = "The call that holds this idempotency key is waiting for its client to answer a question."
_ELSEWHERE = "it is waiting for an answer on another gateway, which this request did not reach"


class Round(Struct):
    params: Json
    """For the server."""
    reach: Reach
    """How far the earlier rounds got."""
    permission: object = None
    """The user's answer, if another replica asked for it."""
    is_approved: bool = False
    """The user allowed the call in an earlier round."""


def first_round(request: ClientRequest) -> Round:
    """For a request without our state."""
    params = request.forwarded()
    return Round(params, Reach.SENT if "inputResponses" in params else Reach.UNSENT)


class Relay:
    """Listens to one request for its client."""

    def __init__(
        self, request: ClientRequest, call_id: str, rounds: "RoundRouter | None", permission: object
    ) -> None:
        self._request = request
        self._id = call_id
        self._rounds = rounds
        self._permission = permission
        self._stop: Cancel = nothing_to_stop
        self._pending: PendingCall | None = None
        self._keys = count(1)
        self._waiting: dict[str, tuple[Json, Respond]] = {}
        self._sent: dict[str, rpc.Sent] = {}
        self._parked: asyncio.TimerHandle | None = None
        self._giving_up: asyncio.TimerHandle | None = None
        self._heartbeat: Heartbeat | None = None
        self._progress: ProgressCounter | None = None
        self._held: Outcome | None = None

    @property
    def is_portable(self) -> bool:
        """Whether no server has heard of it, so that any replica can take the user's answer."""
        return self._pending is not None and self._pending.is_portable

    def stops_with(self, cancel: Cancel) -> None:
        self._stop = cancel
        if self._request.is_open:
            self._request.stop = cancel

    def progressed(self, progress: Json) -> None:
        token = protocol.meta_of(self._request.params).get("progressToken")
        if token is not None and not self._parked:
            self._progress = self._progress or ProgressCounter()
            progress = self._progress.numbered(progress)
            self._request.notify("notifications/progress", progress | {"progressToken": token})

    def logged(self, message: Json) -> None:
        level = self._request.requester.log_level
        if not self._parked and (level or not self._request.is_modern) and protocol.is_loud(message, level):
            self._request.notify("notifications/message", message)

    def ask_user(self, call: PendingCall, options: list[PermissionOption]) -> None:
        self._pending = call
        title = f"Allow {call.name}?"
        if call.repeats:
            title = f"Run {call.name} again? {call.repeats.explain_repeat()}"
        question = questions.permission(f"{title}\n{codec.to_text(call.arguments)}", options)
        asked_at = monotonic()

        def settle(response: Json) -> None:
            if self._giving_up:
                self._giving_up.cancel()
            is_unseen = questions.is_unseen(response, monotonic() - asked_at)
            call.settle(None if is_unseen else questions.choice_in(response, options))

        given, self._permission = self._permission, None  # It answers one question.
        if given is not None:
            settle({"result": given})
        elif withdraw := self.asked(question, settle):  # A client on HTTP may have left without a word.
            self._giving_up = asyncio.get_running_loop().call_later(_PERMISSION_SEC, withdraw)

    def asked(self, question: Json, respond: Respond) -> Withdraw | None:
        if not can_answer(self._request.requester.capabilities, question):
            respond(refusal(f"The client does not support {question.get('method')}."))
            return None
        key = f"question{next(self._keys)}"
        self._waiting[key] = question, respond
        if not self._request.is_modern:
            question = questions.for_legacy_client(question)
            method, params = str(question.get("method")), question.get("params") or {}
            self._sent[key] = self._request.message.peer.request(method, params, partial(self._answered, key))
            self._heartbeat = self._heartbeat or Heartbeat(self, "Waiting for an answer to a question")
        elif not self._parked:
            self._park()
        return partial(self._withdraw, key, refusal("The question was withdrawn."))

    def finished(self, outcome: Outcome) -> None:
        for key in list(self._waiting):
            self._withdraw(key, ORPHANED)
        if record := self._request.record:
            record.end_with(outcome)
        if self._parked:
            self._held = outcome
        else:
            self._answer(outcome)

    def resume(self, request: ClientRequest, responses: object) -> None:
        self._unpark()
        request.record = self._request.record
        self._request, request.stop = request, self._stop
        if self._held:
            self._answer(self._held)
            return
        for key, result in responses.items() if isinstance(responses, dict) else ():
            if isinstance(result, dict) and (question := self._waiting.pop(key, None)):
                question[1]({"result": result})
        if self._waiting and not self._parked:
            self._park()

    def expire(self, reason: str) -> None:
        if self._pending and self.is_portable:
            self._pending.hand_over()
        else:
            self._stop(reason)
        self._unpark()

    def _answered(self, key: str, reply: rpc.Reply) -> None:
        self._forget_question(key)
        self._waiting.pop(key)[1](protocol.as_response(reply))

    def _withdraw(self, key: str, response: Json) -> None:
        if sent := self._forget_question(key):
            self._request.message.peer.forget(sent)
            self._request.message.peer.notify("notifications/cancelled", {"requestId": sent.id})
        if waiting := self._waiting.pop(key, None):
            waiting[1](response)

    def _forget_question(self, key: str) -> rpc.Sent | None:
        sent = self._sent.pop(key, None)
        if self._heartbeat and not self._sent:
            self._heartbeat.stop()
            self._heartbeat = None
        return sent

    def _park(self) -> None:
        assert self._rounds
        self._rounds.parked[self._id] = self
        loop = asyncio.get_running_loop()
        self._parked = loop.call_later(_PARKED_SEC, self.expire, "the client never answered its question")
        requests = {key: question for key, (question, _) in self._waiting.items()}
        state = ParkedCall(self._id, self._rounds.id, self.is_portable)
        request, record = self._request, self._request.record
        if record:
            record.pause()
        request.record = None  # This answer does not end the work.
        self._rounds.need_input(request, {"inputRequests": requests}, state)
        request.record = record

    def _unpark(self) -> None:
        if self._parked:
            self._parked.cancel()
        self._parked = None
        assert self._rounds
        self._rounds.parked.pop(self._id, None)

    def _answer(self, outcome: Outcome) -> None:
        request, self._stop = self._request, nothing_to_stop
        if outcome.replay:
            outcome = _marked_as_replay(outcome, takes_rounds=request.is_modern)
        result = outcome.result
        if outcome.error:
            request.fail(protocol.as_error(outcome.error))
        elif outcome.error_code in (NOT_FOUND, INVALID):
            request.fail(rpc.RpcError(rpc.INVALID_PARAMS, result["content"][0]["text"]))
        elif outcome.failure and request.method != "tools/call":  # Only a tool's result can be an error.
            data = {FAILURE_KEY: outcome.failure.to_wire()}
            request.fail(rpc.RpcError(revisions.GATEWAY_FAILED, outcome.failure.explain(), data))
        elif self._rounds and result.get("resultType") == "input_required":
            servers_params = {"requestState": result["requestState"]} if "requestState" in result else {}
            is_approved = outcome.gate is not None and outcome.gate.settlement == "user"
            self._rounds.need_input(request, result, ServersRound(servers_params, is_approved))
        else:
            if outcome.if_unseen:
                request.answers.add(request.message.id, outcome.if_unseen)
            request.reply(result)


class RoundRouter:
    """Takes a modern client's later rounds to where they belong, by the `requestState` that we gave it."""

    def __init__(self, signer: RequestStateSigner, locate: Callable[[str, Json], tuple[str, str]]) -> None:
        self.id = secrets.token_hex(8)
        self.parked: dict[str, Relay] = {}
        self._signer = signer
        self._locate = locate

    async def open(self, request: ClientRequest) -> Round | None:
        """None if the request is seen to already, as the next round of a parked call."""
        if request.is_modern:
            await self._signer.get_ready()
        if not (request.is_modern and "requestState" in request.params):
            return first_round(request)
        params = request.forwarded()
        state = self._signer.open(signed := params.pop("requestState"), request.method, request.params)
        if isinstance(state, ServersRound):
            # A yes covers one run, so a round that is sent again has to pass the gate again.
            if await self._signer.spend(signed):
                return Round(params | state.servers_params, Reach.HEARD, is_approved=state.is_approved)
            return Round(params | state.servers_params, Reach.SENT)
        responses = state.responses or params.pop("inputResponses", None)
        if state.awaits_permission and not await self._signer.spend(signed):
            raise stale("has been used, or the store that would know is away")
        if relay := self.parked.get(state.call_id):
            relay.resume(request, responses)
        elif state.home == self.id:
            raise stale("belongs to a call that has ended")
        elif state.awaits_permission:  # Nothing was sent, so any replica can take it from here.
            permission = next(iter(responses.values()), None) if isinstance(responses, dict) else None
            return Round(params, Reach.UNSENT, permission)
        else:
            self._bounce(request, replace(state, responses=responses, bounces=state.bounces + 1))
        return None

    def need_input(self, request: ClientRequest, result: Json, state: RequestState) -> None:
        signed = self._signer.sign(state, request.method, request.params)
        request.reply(result | {"resultType": "input_required", "requestState": signed})

    def close(self, reason: str) -> None:
        for relay in list(self.parked.values()):
            relay.expire(reason)

    def _bounce(self, request: ClientRequest, state: ParkedCall) -> None:
        """The client comes again, perhaps to the right replica. Its answers travel in the state."""
        if state.bounces <= _MOST_BOUNCES:
            self.need_input(request, {"inputRequests": {}}, state)
            return
        if request.method != "tools/call":
            raise stale("belongs to a request on another gateway")
        server, tool = self._locate(request.params["name"], request.params.get("arguments") or {})
        failure = judge(
            Reach.HEARD, "unavailable", _ELSEWHERE, server=server, tool=tool, call_id=state.call_id
        )
        outcome = failed(failure)
        if request.record:
            request.record.facts |= {"call": state.call_id}
            request.record.end_with(outcome)
        request.reply(outcome.result)


def _marked_as_replay(replay: Outcome, *, takes_rounds: bool) -> Outcome:
    if replay.status == "input_required" and not takes_rounds:
        return invalid(_AWAITS_INPUT)
    mark = {_REPLAY_KEY: replay.replay}
    if replay.error and isinstance(data := replay.error.get("data") or {}, dict):
        return replace(replay, error=replay.error | {"data": data | mark})
    return replace(replay, result=protocol.with_meta(replay.result, protocol.meta_of(replay.result) | mark))
