"""Idempotency keys as an MCP client sends them, and replays as it gets them. No I/O."""

from dataclasses import replace

from trunkline.events.record import Json
from trunkline.hub import outcome
from trunkline.hub.outcome import Outcome
from trunkline.wire import rpc
from trunkline_mcp import protocol

_KEY = "trunkline/idempotencyKey"
_REPLAY = "trunkline/replay"
_LONGEST_KEY = 1024
_AWAITS_INPUT = "The call that holds this idempotency key is waiting for its client to answer a question."


def key_of(params: Json) -> str | None:
    key = protocol.meta_of(params).get(_KEY)
    if key is None or (isinstance(key, str) and 0 < len(key) <= _LONGEST_KEY):
        return key
    raise rpc.RpcError(rpc.INVALID_PARAMS, f"{_KEY} must be a string of 1 to {_LONGEST_KEY} characters")


def marked(replay: Outcome, *, takes_rounds: bool) -> Outcome:
    if replay.status == "input_required" and not takes_rounds:
        return outcome.invalid(_AWAITS_INPUT)
    mark = {_REPLAY: replay.replay}
    if replay.error and isinstance(data := replay.error.get("data") or {}, dict):
        return replace(replay, error=replay.error | {"data": data | mark})
    return replace(replay, result=protocol.with_meta(replay.result, protocol.meta_of(replay.result) | mark))
