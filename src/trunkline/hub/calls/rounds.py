"""What a server may ask in the middle of a request, and the answers for its next round. No I/O."""

from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.hub.roster import Member
from trunkline.interfaces.connection import Requester, Respond, questions_of
from trunkline.interfaces.questions import can_answer

_MOST_QUESTIONS = 256
_OF_A_ROUND = ("inputResponses", "requestState")


def as_declared(requester: Requester, member: Member) -> Requester:
    """The client as that server is told of it."""
    capabilities = requester.capabilities
    if member.server.target.roots:
        return replace(requester, capabilities=capabilities | {"roots": {}})
    if "roots" in capabilities and not member.config.roots:
        return replace(requester, capabilities={k: v for k, v in capabilities.items() if k != "roots"})
    return requester


def flaw_in(result: Json, member: Member, requester: Requester) -> str | None:
    """Why the questions of an `input_required` cannot be put."""
    questions = questions_of(result).values()
    if len(questions) > _MOST_QUESTIONS:
        return f"it asked {len(questions)} questions at once, and the limit is {_MOST_QUESTIONS}"
    if not member.config.roots and any(it.get("method") == "roots/list" for it in questions):
        return 'it asked for roots, which it gets only with "roots": true'
    # Such a client would get them all at once. A wrap's client judges them as it would directly.
    if requester.takes_rounds and not member.server.target.host:
        for question in questions:
            if not can_answer(requester.capabilities, question):
                return f"it asked for {question['method']}, which the client has not declared"
    return None


def next_params(params: Json, added: Json) -> Json:
    return {key: value for key, value in params.items() if key not in _OF_A_ROUND} | added


def gather(
    result: Json,
    ask: Callable[[Json, Respond], object],
    done: Callable[[Json], None],
    fail: Callable[[str], None],
) -> None:
    """Calls `done` with the parameters to add to the next round, or else `fail`, once."""
    unanswered, responses = questions_of(result), {}
    added = {"requestState": result["requestState"]} if "requestState" in result else {}

    def collect(key: str, response: Json) -> None:
        question = unanswered.pop(key, None)
        if question is None:
            return
        if "error" in response:
            unanswered.clear()
            fail(f"its {question.get('method')} request got no answer: {response['error'].get('message')}")
            return
        responses[key] = response["result"]
        if not unanswered:
            done(added | {"inputResponses": responses})

    if not unanswered:
        done(added)
    for key, question in list(unanswered.items()):
        if key in unanswered:
            ask(question, partial(collect, key))
