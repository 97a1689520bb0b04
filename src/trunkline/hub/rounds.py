"""Gathers what a server's `input_required` asks for, for a client that does not take such results."""

from collections.abc import Callable
from functools import partial

from trunkline.events.record import Json
from trunkline.hub.connection import Respond


def questions_of(result: Json) -> dict[str, Json]:
    questions = result.get("inputRequests")
    return (
        {key: it for key, it in questions.items() if isinstance(it, dict)}
        if isinstance(questions, dict)
        else {}
    )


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
