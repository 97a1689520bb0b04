"""What a message is taken for, and the checks that every peer shares."""

import asyncio
import sys
from types import SimpleNamespace

import pytest

from trunkline.wire import rpc
from trunkline.wire.posix.pipes import UnreadAnswers
from trunkline.wire.posix.process import Child


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ({"id": 0, "method": "m"}, "request"),
        ({"id": "a", "method": "m", "result": 1}, "request"),
        ({"method": "m"}, "notification"),
        ({"id": 1, "result": None}, "answer"),
        ({"id": None, "error": {}}, "answer"),
        ({"id": 1, "method": 5}, "bad_request"),
        ({"id": None, "method": "m"}, "garbage"),
        ({"id": True, "method": "m"}, "garbage"),
        ({"id": 1}, "garbage"),
        ([], "garbage"),
    ],
)
def test_the_kinds_of_message(message, kind):
    assert (rpc.classify(message), rpc.is_request(message)) == (kind, kind.endswith("request"))


def test_requests_count_only_while_their_answers_are_not_read():
    unread, full = UnreadAnswers(), SimpleNamespace(is_full=True)
    for _ in range(2):
        assert [unread.is_one_too_many(full) for _ in range(1025)] == [False] * 1024 + [True]
        assert not unread.is_one_too_many(SimpleNamespace(is_full=False))


@pytest.mark.parametrize("answer", ["print('{}')", "pass"])
async def test_a_child_is_awaited_until_it_answers_or_ends(tmp_path, answer):
    answered = asyncio.Event()
    child = Child([sys.executable, "-ISc", answer], tmp_path, {}, 1024, lambda line: answered.set())
    child.stdout.pause()  # So that its end is seen before its answer.
    assert await child.lives_until(answered) == (answer != "pass")
    assert child.describe_end() == "exited with status 0"
    await child.stop()
