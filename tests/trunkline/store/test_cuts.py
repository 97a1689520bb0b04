"""Wherever a cut falls, redaction leaves no part of a secret."""

import pytest

from trunkline import text as cuts
from trunkline.hub.context import results
from trunkline.redaction import Redactor
from trunkline.secret_finder import SecretFinder
from trunkline.wire.diagnostics import OutputLog

SECRET = "QQ  ZZZ ÜÜÜÜ&JJJJ"


@pytest.fixture
def leaks(monkeypatch):
    finder = SecretFinder()
    for module in (cuts, results):
        monkeypatch.setattr(module, "SECRETS", finder)
    (redactor := Redactor(finder)).add([SECRET])
    return lambda *texts: [it for it in map(redactor.text, texts) if set(it) & set("QZÜJ")]


@pytest.mark.parametrize("cut", [cuts.head, cuts.tail, cuts.clip, cuts.one_line, cuts.whole_words])
def test_the_helpers(leaks, cut):
    text = f"{' ' * 30}one {SECRET} two{SECRET}three"
    assert leaks(*(cut(text, limit) for limit in range(1, len(text) + 1))) == []


def test_a_cut_elsewhere_is_exact_and_a_whole_secret_is_passed_on(leaks):
    assert cuts.head(f"{SECRET} QQ ZZ more", len(SECRET) + 3) == f"{SECRET} QQ"
    assert cuts.clip(f"ab{SECRET}", 4) == f"ab\n… and {len(SECRET)} more characters"


@pytest.mark.parametrize(("filler", "limit"), [("x", 600), (" ", 4096)], ids=["as shown", "as read"])
def test_a_line_of_stderr(leaks, filler, limit):
    for length in range(limit - 30, limit):
        (output := OutputLog()).feed(f"{filler * length} a {SECRET} b\n".encode(), 0)
        assert leaks(*output.excerpt(0, has_ended=True).lines) == []


def test_a_line_of_stderr_that_is_still_being_written(leaks):
    line = f"error: {SECRET}".encode()
    for length in range(len(line)):
        (output := OutputLog()).feed(line[:length], 0)
        assert leaks(*output.excerpt(0, has_ended=False).lines) == []


def test_the_pieces_of_a_long_result(leaks):
    text = f"{'x' * 50}{SECRET}needle{SECRET}{'y' * 200}"
    for limit in range(70, 160):
        pieces = []
        while (offset := sum(map(len, pieces))) < len(text):
            pieces.append(results.cut_page(text, offset, limit, '"ref": "r"').piece)
        assert ("".join(pieces), leaks(*pieces)) == (text, [])
        assert leaks(results.excerpts(text, "needle", 0, limit, 1)) == []
