"""`wait_call`: lets a call outlast the time for which an engine will wait."""

from trunkline.events.record import Json
from trunkline.hub.calls.call import Call
from trunkline.interfaces.outcome import Outcome, text_result
from trunkline.wire import codec

WAIT_CALL = "wait_call"
WAIT_CALL_TOOL: Json = {
    "name": WAIT_CALL,
    "description": "Wait for a tool call that said it is still running or waiting, and get its result.",
    "inputSchema": {"type": "object", "properties": {"callId": {"type": "string"}}, "required": ["callId"]},
    "annotations": {"readOnlyHint": True},
}

_LONGEST_MARGIN_SEC = 10


def patience(call_limit_sec: float) -> float:
    """How long to hold an answer back, so that it still arrives before the engine gives up."""
    return call_limit_sec - min(_LONGEST_MARGIN_SEC, call_limit_sec / 3)


def not_yet(call: Call) -> Outcome:
    state = "waiting for the user's permission" if call.awaits_user else "running"
    text = (
        f"The call to {call.name} is still {state}. Do not repeat it. "
        f"To get its result, call {WAIT_CALL} with {codec.to_text({'callId': call.id})}."
    )
    return Outcome(text_result(text, is_error=False))


def no_such_call() -> Outcome:
    text = "No call with that callId is waiting. Its result was given already, or its run has ended."
    return Outcome(text_result(text, is_error=True))
