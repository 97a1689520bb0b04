"""Bounds a tool's result, and gives the rest of it on request, in pages that each say how to go on."""

import math
import re
import secrets

from msgspec import Struct

from trunkline.events.failure import Failure
from trunkline.events.record import Json
from trunkline.hub.context.own_tools import READ, Misuse, Read
from trunkline.interfaces.outcome import text_result
from trunkline.secret_finder import SECRETS
from trunkline.store.results import KeptResults
from trunkline.text import head
from trunkline.wire import codec

_CONTEXT_CHARS = 200
_LONGEST_QUERY = 1000


class Page(Struct, frozen=True):
    piece: str
    note: str
    """Empty for the last piece, and where the limit leaves no room for one."""


def cut_page(text: str, offset: int, limit: int, handle: str, *, at_least: int = 1, hint: str = "") -> Page:
    """`handle` is the arguments that name the text. `at_least` beats the limit. `hint` joins the note."""
    total = len(text)

    def long_note(end: int) -> str:
        onward = f'Read on with {READ} {{{handle}, "offset": {end}}}, or give it a "query" to find text.'
        return f"[Cut: this is characters {offset} to {end} of {total}. {onward}{hint}]"

    def short_note(end: int) -> str:
        return f'[{READ} {{{handle}, "offset": {end}}}]'

    last_note = f"[{hint.strip()}]" if hint else ""
    if total - offset + len(last_note) + bool(last_note) <= limit:
        return Page(text[offset:], last_note)
    for note, least_room in ((long_note, max(limit // 2, at_least)), (short_note, 1)):
        room = limit - len(note(total)) - 1  # A client may put a newline between the two.
        if room >= least_room or (note is short_note and at_least > 1):
            end = _end_of_piece(text, offset + at_least, offset + max(room, at_least))
            return Page(text[offset:end], note(end) if end < total else "")
    return Page(text[offset : _end_of_piece(text, offset + 1, offset + limit)], "")


def _end_of_piece(text: str, earliest: int, latest: int) -> int:
    """A piece may be stored or traced, so it ends before a secret that it has no room for, if it can."""
    if latest >= len(text):
        return len(text)
    before = SECRETS.around(text, latest)[0]
    return before if before >= earliest else latest


def excerpts(text: str, query: str, offset: int, limit: int | None, most: int | None) -> str:
    """The places that have `query`, whatever its case, or else those that have one of its words."""
    query = query[:_LONGEST_QUERY]
    pattern = re.compile(re.escape(query), re.IGNORECASE)
    if not pattern.search(text, offset) and (words := sorted(query.split(), key=len, reverse=True)):
        pattern = re.compile("|".join(map(re.escape, words)), re.IGNORECASE)
    found: list[str] = []
    onward = '[There are more. Repeat this with "offset": {}.]'
    room = math.inf if limit is None else limit - len(onward.format(len(text)))
    around = int(max(min(_CONTEXT_CHARS, (room - len(query)) / 2 - 20), 0))
    while match := pattern.search(text, offset):
        start, end = max(match.start() - around, offset), min(match.end() + around, len(text))
        start = min(SECRETS.around(text, start)[1], match.start())
        end = _end_of_piece(text, match.end(), end)
        excerpt = f"[offset {start}]\n{text[start:end]}\n"
        if found and (len(found) == most or len(excerpt) > room):
            found.append(onward.format(match.start()))
            break
        found.append(excerpt)
        room -= len(excerpt)
        offset = max(match.end(), end - len(query) + 1)  # A match that the excerpt cuts is found again.
    answer = "".join(found) or "The result has no such text."
    return answer if limit is None else head(answer, limit)


RESULT_KEY = "trunkline/result"

_STRUCTURED = "structuredContent"
_GONE = (
    "That reference has expired, or was not given to this session. "
    "If the call is safe to repeat, make it again."
)


class Results:
    """One client's results."""

    def __init__(self, kept: KeptResults, owner: str) -> None:
        self._kept = kept
        self._owner = owner

    def truncate(self, result: Json, limit: int, failure: Failure | None) -> Json:
        blocks = content if isinstance(content := result.get("content"), list) else []
        texts = [_text_in(block) for block in blocks]
        links = {place: codec.to_text(it) for place, it in enumerate(blocks) if _is_link(it)}
        if sum(map(len, links.values())) > limit:  # A few stay links. Past the limit they are text to page.
            texts = [links.get(place, text) for place, text in enumerate(texts)]
        data = codec.to_text(result[_STRUCTURED]) if _STRUCTURED in result else ""
        if sum(len(it) + 1 for it in texts if it is not None) - 1 <= limit and len(data) <= limit:
            return result
        text = "\n".join(it for it in texts if it is not None) or data
        verdict = failure.verdict() if failure else ""
        text = text if text.startswith(verdict) else f"{verdict}\n{text}"
        ref = f"r{secrets.token_hex(12)}"
        keeps_data = len(data) <= limit // 4  # An engine may add it to the text.
        parts = {"text": text} if text is data or not data else {"text": text, _STRUCTURED: data}
        self._kept.put(self._owner, ref, parts)
        hint = f' {READ} {{"ref": "{ref}", "part": "{_STRUCTURED}"}} has the structured form.'
        page = cut_page(
            text,
            0,
            limit - len(data) if keeps_data else limit,
            f'"ref": "{ref}"',
            at_least=len(verdict) or 1,
            hint="" if keeps_data or _STRUCTURED not in parts else hint,
        )
        cut = _paged(page, ref, 0, len(text))
        cut["content"] += [block for block, its in zip(blocks, texts, strict=True) if its is None]
        cut["_meta"] = (meta if isinstance(meta := result.get("_meta"), dict) else {}) | cut["_meta"]
        return {key: it for key, it in result.items() if keeps_data or key != _STRUCTURED} | cut

    async def read(self, given: Read, max_chars: int | None, max_items: int | None) -> Json:
        if (parts := await self._kept.get(self._owner, given.ref)) is None:
            raise Misuse(_GONE)
        part = given.part if given.part in parts else "text"
        text, offset = parts[part], given.offset or 0
        if offset > len(text):
            raise Misuse(f"The result has only {len(text)} characters.")
        if given.query:
            found = excerpts(text, given.query, offset, max_chars, max_items)
            receipt = {"ref": given.ref, "totalChars": len(text)}
            return text_result(found, is_error=False) | {"_meta": {RESULT_KEY: receipt}}
        handle = f'"ref": "{given.ref}"' + (f', "part": "{part}"' if part != "text" else "")
        return _paged(cut_page(text, offset, max_chars or len(text), handle), given.ref, offset, len(text))


def _paged(page: Page, ref: str, offset: int, total: int) -> Json:
    receipt = {"ref": ref, "totalChars": total, "offset": offset, "returnedChars": len(page.piece)}
    if (end := offset + len(page.piece)) < total:
        receipt["nextOffset"] = end
    texts = [page.piece, page.note] if page.note else [page.piece]
    return {"content": [{"type": "text", "text": it} for it in texts], "_meta": {RESULT_KEY: receipt}}


def _is_link(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") == "resource_link"


def _text_in(block: object) -> str | None:
    match block:
        case {"type": "text", "text": str(text)} | {"type": "resource", "resource": {"text": str(text)}}:
            return text
    return None
