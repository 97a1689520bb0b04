"""Which call gets a legacy server's question, and how many may be open."""

import pytest

from trunkline.wire import rpc
from trunkline_mcp.protocol import ClientIdentity
from trunkline_mcp.upstream.questions import Questions
from trunkline_mcp.upstream.transport import Question

EDITOR = (None, "editor")


class Call:
    def __init__(self, client):
        self.client, self.listener, self.has_asked = client, self, False
        self.responders, self.withdrawn = [], []

    def asked(self, question, respond):
        self.responders.append(respond)
        return lambda: self.withdrawn.append(respond)


def ask(questions, question_id=1, stream_of=None):
    answers = []
    questions.ask(Question(question_id, "elicitation/create", {}, answers.append), stream_of)
    return answers


@pytest.mark.parametrize(
    ("earlier", "arrives"),
    [
        (ClientIdentity(EDITOR, has_left=True), True),
        (ClientIdentity(EDITOR), False),
        (ClientIdentity((None, "another"), has_left=True), False),
        (ClientIdentity(("named", "editor"), has_left=True), False),
        (object(), False),
    ],
)
def test_after_a_cancel_a_question_goes_only_to_the_same_client_come_back(earlier, arrives):
    call = Call(ClientIdentity(EDITOR))
    questions = Questions(lambda: [call], None)
    questions.abandoned(earlier)
    refusals = ask(questions)
    assert (len(call.responders), len(refusals)) == (arrives, not arrives)
    assert not call.has_asked  # It may be the cancelled call's, so it is no evidence that this one arrived.


def test_many_cancels_neither_silence_their_own_client_nor_hide_another():
    call = Call(ClientIdentity(EDITOR))
    questions = Questions(lambda: [call], None)
    for _ in range(200):
        questions.abandoned(ClientIdentity(EDITOR, has_left=True))
    assert questions.cause() is call
    others = [ClientIdentity(EDITOR) for _ in range(200)]
    for client in (object(), *others):
        questions.abandoned(client)
    for client in others:
        client.has_left = True
    assert questions.cause() is None


@pytest.mark.parametrize("ids", [range(20_000), [7] * 20_000], ids=["distinct", "equal"])
def test_a_call_has_at_most_256_open_questions_and_costs_no_other_call(ids):
    flooded, other = Call("a"), Call("b")
    questions = Questions(lambda: [flooded, other], None)
    answers = [ask(questions, it, flooded) for it in ids]
    assert len(flooded.responders) == 256 and not any(answers[:256])
    assert {error.message for [error] in answers[256:]} == {
        "Refused: 256 questions are open already, which is the limit."
    }
    assert ask(questions, 7, other) == []
    flooded.responders[0]({"result": {}})
    assert answers[0] == [rpc.Result({})] and ask(questions, "next", flooded) == []


def test_a_question_is_withdrawn_only_from_the_call_on_whose_stream_the_cancel_came():
    first, second = Call("a"), Call("b")
    questions = Questions(lambda: [first, second], None)
    ask(questions, 0, first)
    answers = ask(questions, 0, second)
    questions.withdrawn(0, first)
    second.responders[0]({"result": {}})
    assert (len(first.withdrawn), second.withdrawn, answers) == (1, [], [rpc.Result({})])
