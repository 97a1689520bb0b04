"""Finds known secrets in text, in time that is linear in its length.

Whatever cuts text asks it too, so it imports nothing of ours.
"""

import heapq
import re
from collections.abc import Iterable, Iterator

SHORTEST = 6  # A shorter value would be found all over ordinary text.

_SHORTEST_CLIPPED = 8
_ELLIPSIS = re.compile("\n?…")


class SecretFinder:
    def __init__(self) -> None:
        self._by_opening: dict[str, set[str]] = {}
        """Every spelling of every secret, under its first few characters."""
        self._short_openings: set[str] = set()
        self._longest = 0

    def add(self, spellings: Iterable[str]) -> None:
        """Each has at least `SHORTEST` characters."""
        for spelling in spellings:
            self._by_opening.setdefault(spelling[:SHORTEST], set()).add(spelling)
            self._short_openings.update(spelling[:length] for length in range(1, SHORTEST))
            self._longest = max(self._longest, len(spelling))

    def remove(self, spellings: Iterable[str]) -> set[str]:
        """Returns the openings that no secret has any more."""
        unused = set()
        for spelling in spellings:
            if others := self._by_opening.get(opening := spelling[:SHORTEST], set()) - {spelling}:
                self._by_opening[opening] = others
            elif self._by_opening.pop(opening, None):
                unused.add(opening)
        return unused

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where each secret starts and ends, from the left. Of two that start together, the longer counts."""
        ahead: list[tuple[int, int, str]] = []
        for opening in [it for it in self._by_opening if it in text]:
            ahead += [(start, start - end, "") for start, end in self._clipped(text, opening)]
            ahead += [(at, -len(it), it) for it in self._by_opening[opening] if (at := text.find(it)) >= 0]
        heapq.heapify(ahead)
        done = 0
        while ahead:
            start, minus_length, spelling = heapq.heappop(ahead)
            if start >= done:
                yield start, (done := start - minus_length)
            if spelling and (start := text.find(spelling, done)) >= 0:
                heapq.heappush(ahead, (start, minus_length, spelling))

    def unfinished(self, text: str) -> list[int]:
        """Each place from which the rest of the text is the start of a secret, and not all of it."""
        end = len(text)
        places = [it for it in range(max(end - SHORTEST + 1, 0), end) if text[it:] in self._short_openings]
        last = text[max(end - self._longest, 0) :]
        for opening in [it for it in self._by_opening if it in last]:
            places += self._begun(text, opening, 0, end)
        return sorted(places)

    def around(self, text: str, place: int) -> tuple[int, int]:
        """The span of the secret that a cut at `place` would split, or else `place` twice."""
        offset = max(place - self._longest, 0)
        near = text[offset : place + self._longest]
        spans = list(self.spans(near))
        # The text may itself be what a cut left, and that cut may have split a character.
        spans += [(start, len(near)) for start in self.unfinished(near.rstrip("\ufffd"))]
        split = ((offset + start, offset + end) for start, end in spans if start < place - offset < end)
        return min(split, default=(place, place))

    def _clipped(self, text: str, opening: str) -> Iterator[tuple[int, int]]:
        """Another program may have cut a secret short, for a title or a preview."""
        at = text.find(opening) if "…" in text else -1
        while at >= 0 and (mark := _ELLIPSIS.search(text, at)):
            start = next(self._begun(text, opening, at, end := mark.start()), end)
            if end - start >= _SHORTEST_CLIPPED:
                yield start, end
            at = text.find(opening, mark.end())

    def _begun(self, text: str, opening: str, start: int, end: int) -> Iterator[int]:
        """The places from `start` on where a secret with this opening begins, to be cut off at `end`."""
        spellings = self._by_opening[opening]
        at = max(start, end - max(map(len, spellings)))
        while (at := text.find(opening, at, end)) >= 0:
            part = text[at:end]
            if any(it.startswith(part) and it != part for it in spellings):
                yield at
            at += 1


SECRETS = SecretFinder()
"""Those of this process. `redaction` adds them."""
