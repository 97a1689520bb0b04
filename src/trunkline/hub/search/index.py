"""A roster's tools, ranked for a query."""

import heapq
from collections import defaultdict
from functools import cached_property
from itertools import chain, count
from typing import NamedTuple

from trunkline.hub.roster import Roster, Route
from trunkline.hub.search.fields import Fields, fields_of
from trunkline.hub.search.query import Idea, QueryReader
from trunkline.hub.search.spelling import Vocabulary
from trunkline.hub.search.table import Table
from trunkline.hub.search.words import is_unspaced, words_of


class ToolIndex:
    """Any thread may use it, one at a time."""

    def __init__(self) -> None:
        self._digest: str | None = None
        self._routes: dict[int, Route] = {}
        self._rows = count()
        self._vocabulary = Vocabulary()
        self._named: dict[str, list[str]] = {}

    @cached_property
    def _table(self) -> Table:
        return Table()

    @cached_property
    def _reader(self) -> QueryReader:
        return QueryReader(self._table.stem, self._vocabulary)

    def follow(self, roster: Roster) -> None:
        if roster.digest == self._digest:
            return
        stale = [row for row, route in self._routes.items() if roster.fingerprints.get(route.name) != route.fingerprint]
        for row in stale:
            self._vocabulary.remove(chain(*fields_of(self._routes.pop(row))))
        kept = {route.name for route in self._routes.values()}
        self._table.change(stale, (self._admit(route) for name, route in roster.usable.items() if name not in kept))
        self._digest = roster.digest

    def search(self, query: str, limit: int) -> list[str]:
        """Exposed names, best first."""
        scores: defaultdict[int, float] = defaultdict(float)
        for idea in self._reader.ideas(query):
            for row, score in self._scores(idea).items():
                scores[row] += score
        ranked = heapq.nsmallest(limit, ((-score, self._routes[row].name) for row, score in scores.items()))
        return list(dict.fromkeys([*self._exactly(query), *(name for _, name in ranked)]))[: max(limit, 0)]

    def close(self) -> None:
        self._table.close()

    def _admit(self, route: Route) -> tuple[int, Fields]:
        row, fields = next(self._rows), fields_of(route)
        self._routes[row] = route
        self._vocabulary.add(chain(*fields))
        return row, fields

    def _exactly(self, query: str) -> list[str]:
        name = query.strip()
        return sorted(route.name for route in self._routes.values() if name in (route.name, route.tool))

    def _scores(self, idea: Idea) -> dict[int, float]:
        """Only a tool's best wording counts, so that a pile of synonyms earns no more than one."""
        best: dict[int, float] = {}
        for wording, share in idea.items():
            for row, score in self._table.scores(words_of(wording)):
                best[row] = max(best.get(row, 0), share * score)
        return best
