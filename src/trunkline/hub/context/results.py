"""Bounds a tool's result, and gives the rest of it on request."""

import secrets

from trunkline.events.failure import Failure
from trunkline.events.record import Json
from trunkline.hub.context import paging
from trunkline.hub.context.own_tools import READ, Misuse, Read
from trunkline.hub.outcome import text_result
from trunkline.store.results import KeptResults
from trunkline.wire import codec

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

    def bound(self, result: Json, limit: int, failure: Failure | None) -> Json:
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
        aside = f' {READ} {{"ref": "{ref}", "part": "{_STRUCTURED}"}} has the structured form.'
        page = paging.page(
            text,
            0,
            limit - len(data) if keeps_data else limit,
            f'"ref": "{ref}"',
            at_least=len(verdict) or 1,
            aside="" if keeps_data or _STRUCTURED not in parts else aside,
        )
        cut = _paged(page, ref, 0, len(text))
        cut["content"] += [block for block, its in zip(blocks, texts, strict=True) if its is None]
        cut["_meta"] = (meta if isinstance(meta := result.get("_meta"), dict) else {}) | cut["_meta"]
        return {key: it for key, it in result.items() if keeps_data or key != _STRUCTURED} | cut

    async def read(self, asked: Read, max_chars: int | None, max_items: int | None) -> Json:
        if (parts := await self._kept.get(self._owner, asked.ref)) is None:
            raise Misuse(_GONE)
        part = asked.part if asked.part in parts else "text"
        text, offset = parts[part], asked.offset or 0
        if offset > len(text):
            raise Misuse(f"The result has only {len(text)} characters.")
        if asked.query:
            found = paging.excerpts(text, asked.query, offset, max_chars, max_items)
            receipt = {"ref": asked.ref, "totalChars": len(text)}
            return text_result(found, is_error=False) | {"_meta": {RESULT_KEY: receipt}}
        handle = f'"ref": "{asked.ref}"' + (f', "part": "{part}"' if part != "text" else "")
        return _paged(paging.page(text, offset, max_chars or len(text), handle), asked.ref, offset, len(text))


def _paged(page: paging.Page, ref: str, offset: int, total: int) -> Json:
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
