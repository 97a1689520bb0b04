"""Cutting a result and reading on, for any text and any limit."""

import asyncio
import json
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import replace

from trunkline.config.model import Retention
from trunkline.hub.context.own_tools import Misuse, Read
from trunkline.hub.context.results import RESULT_KEY, Results
from trunkline.interfaces import outcome
from trunkline.redaction import Redactor
from trunkline.store.ledger import Entry, died
from trunkline.store.store import Store

ANY = st.text(st.characters(exclude_categories=()), min_size=1, max_size=40)
LONG = st.builds(lambda pieces, times: "".join(pieces) * times, st.lists(ANY, max_size=4), st.integers(1, 40))
LIMITS = st.integers(1, 900)


class SessionStore(dict):
    def put(self, owner, ref, parts):
        self[owner, ref] = parts

    async def get(self, owner, ref):
        return super().get((owner, ref))


def read(results, *arguments):
    return asyncio.run(results.read(*arguments))


def texts(result):
    return [block["text"] for block in result["content"] if block["type"] == "text"]


def read_all(results, first, limit, **more):
    """Follows the notes as a model would, and the receipts where the limit has no room for a note."""
    pieces, page = [], first
    while True:
        piece, *note = texts(page)
        assert len("\n".join(texts(page))) <= limit
        pieces.append(piece)
        if "nextOffset" not in (receipt := page["_meta"][RESULT_KEY]):
            return "".join(pieces)
        asked = {"ref": receipt["ref"], "offset": receipt["nextOffset"], **more}
        assert json.loads(re.search(r"\{.*?\}", note[0])[0]) == asked if note else limit < 120
        page = read(results, Read(**asked), limit, 8)


@given(LONG, LIMITS)
def test_the_pieces_are_the_original(text, limit):
    results, whole = Results(SessionStore(), "me"), outcome.text_result(text, is_error=True)
    cut = results.truncate(whole, limit, None)
    if len(text) <= limit:
        assert cut is whole
    else:
        assert (cut["isError"], cut["_meta"][RESULT_KEY]["totalChars"]) == (True, len(text))
        assert read_all(results, cut, limit) == text


@given(st.lists(LONG, max_size=3), st.text(max_size=600), LIMITS)
def test_the_structured_copy_is_bounded_and_kept_and_other_blocks_stay(blocks, data, limit):
    image = {"type": "image", "data": "A" * 2000, "mimeType": "image/png"}
    content = [{"type": "text", "text": it} for it in blocks]
    whole = {"content": [*content, image], "structuredContent": {"data": data}, "_meta": {"theirs": 1}}
    results = Results(SessionStore(), "me")
    cut = results.truncate(whole, limit, None)
    kept = (
        json.dumps(cut["structuredContent"], ensure_ascii=False, separators=",:")
        if "structuredContent" in cut
        else ""
    )
    assert max(len(kept), len("\n".join(texts(cut)))) <= limit
    assert (cut["content"][-1], cut["_meta"]["theirs"]) == (image, 1)
    if not kept:
        ref = cut["_meta"][RESULT_KEY]["ref"]
        rest = read(results, Read(ref=ref, part="structuredContent"), None, 8)
        assert json.loads(texts(rest)[0]) == {"data": data}


@example("x" * 200, 311)  # The long note would fit half the limit, but not beside the verdict.
@given(LONG, LIMITS)
def test_a_verdict_is_never_cut(detail, limit):
    failure = replace(died(Entry("c", None, "t", "s", "t", None)).failure, detail=detail)
    cut = Results(SessionStore(), "me").truncate(outcome.failed(failure).result, limit, failure)
    assert texts(cut)[0].startswith(failure.verdict())
    assert cut["_meta"]["trunkline/failure"]["delivered"] == "unknown"
    assert len("\n".join(texts(cut))) <= max(limit, len(failure.verdict()) + 80)


@given(st.lists(st.integers(0, 700), max_size=25), st.integers(150, 3000), st.integers(1, 8))
def test_a_query_reaches_every_match_within_the_limits(gaps, limit, most):
    text = "İ" * 3001 + "".join(f"{'·' * gap}NEEDLE{number:02}" for number, gap in enumerate(gaps))
    results = Results(SessionStore(), "me")
    ref = results.truncate(outcome.text_result(text, is_error=False), limit, None)["_meta"][RESULT_KEY]["ref"]
    seen, offset = set(), 0
    while offset is not None:
        (found,) = texts(read(results, Read(ref=ref, query="needle", offset=offset), limit, most))
        excerpts = re.findall(r"\[offset (\d+)\]\n(.*)", found)
        assert (len(found) <= limit, len(excerpts) <= most) == (True, True)
        for start, excerpt in excerpts:
            assert text.startswith(excerpt, int(start))
            seen |= {int(start) + match.start() for match in re.finditer("NEEDLE", excerpt)}
        offset = int(more[1]) if (more := re.search(r'"offset": (\d+)', found)) else None
    assert seen == {match.start() for match in re.finditer("NEEDLE", text)}


def test_a_reference_is_its_owners_outlasts_the_process_with_secrets_masked_and_expires(
    world, store, monkeypatch
):
    monkeypatch.setattr("trunkline.store.results.REDACTOR", redactor := Redactor())
    redactor.add(["a-long-secret-value", "hunter2"])
    text = "\ud800" * 500 + " a-long-secret-value hunter2 end"
    mine = Results(store.results, "me")
    asked = Read(
        ref=mine.truncate(outcome.text_result(text, is_error=False), 300, None)["_meta"][RESULT_KEY]["ref"]
    )
    assert texts(read(mine, asked, None, 8)) == [text]
    assert b"secret" not in world.stored_bytes()

    later = Store(world.state, Retention())
    assert texts(read(Results(later.results, "me"), asked, None, 8)) == [
        text[:501] + "[redacted]********* [redact end"
    ]
    with pytest.raises(Misuse, match="not given to this session"):
        read(Results(later.results, "another"), asked, None, 8)
    later.close()
    monkeypatch.setattr("trunkline.store.results.time", type("Later", (), {"time": lambda: 10**11}))
    with pytest.raises(Misuse, match="expired"):
        read(mine, asked, None, 8)
