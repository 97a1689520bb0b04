"""A roster's tools in SQLite's full-text tables, ranked for a query."""

import heapq
import math
import sqlite3
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from trunkline.hub.roster import Roster, Route
from trunkline.hub.search.fields import Fields, fields_of, squashed, words_of
from trunkline.hub.search.query import Idea, QueryReader, Vocabulary

_WEIGHTS = {"name": 1.0, "server": 0.7, "summary": 0.8, "details": 0.35, "parameters": 0.3}


class Tables:
    def __init__(self) -> None:
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._size = 0
        # BM25 discounts by the length of a whole row: in one table, a long manual would mute its tool's name.
        for table in (*Fields._fields, "scratch"):
            self._db.execute(f"CREATE VIRTUAL TABLE {table} USING fts5(text, tokenize = 'porter unicode61')")
        self._db.execute("CREATE VIRTUAL TABLE scratch_stems USING fts5vocab(scratch, instance)")

    def change(self, removed: list[int], added: dict[int, Fields]) -> None:
        with self._db:
            for place, table in enumerate(Fields._fields):
                self._db.executemany(f"DELETE FROM {table} WHERE rowid = ?", ((row,) for row in removed))
                self._db.executemany(
                    f"INSERT INTO {table} (rowid, text) VALUES (?, ?)",
                    ((row, fields[place]) for row, fields in added.items()),
                )
        self._size += len(added) - len(removed)

    def matches(self, wording: str) -> Iterator[tuple[float, list[tuple[int, float]]]]:
        """For each field: a scale for its scores, and the rows that hold `wording` with their scores."""
        # Words hold no quotes, so nothing in them is read as syntax.
        phrase = '"' + " ".join(words_of(wording)) + ('"*' if wording.endswith("*") else '"')
        for table, weight in _WEIGHTS.items():
            statement = f"SELECT rowid, -bm25({table}) FROM {table} WHERE {table} MATCH ?"
            hits = self._db.execute(statement, (phrase,)).fetchall()
            yield weight / self._bm25_rarity(len(hits)), hits

    def stem(self, phrases: list[str]) -> list[str]:
        """SQLite offers its stemmer only through a table, so the phrases pass through one."""
        stems: list[list[str]] = [[] for _ in phrases]
        try:
            self._db.executemany("INSERT INTO scratch (rowid, text) VALUES (?, ?)", enumerate(phrases))
            for row, stem in self._db.execute("SELECT doc, term FROM scratch_stems ORDER BY doc, offset"):
                stems[row].append(stem)
        finally:
            self._db.rollback()
        return [" ".join(words) for words in stems]

    def close(self) -> None:
        self._db.close()

    def _bm25_rarity(self, holders: int) -> float:
        """The factor inside FTS5's bm25(). It is divided out, as it sees only one wording in one field."""
        rarity = math.log((self._size - holders + 0.5) / (holders + 0.5))
        return rarity if rarity > 0 else 1e-6


_SIBLINGS = 0.5
"""The share that a tool gets of its server's mean match. A server's tools seldom each repeat its subject."""


class ToolIndex:
    """Any thread may use it. It opens nothing until it follows a roster."""

    def __init__(self) -> None:
        # A cancelled search runs on in its thread, and must not have SQLite closed under it.
        self._lock = threading.Lock()
        self._open: _OpenIndex | None = None

    def follow(self, roster: Roster) -> None:
        with self._lock:
            self._open = self._open or _OpenIndex()
            self._open.follow(roster)

    def search(self, query: str, limit: int) -> list[str]:
        """Exposed names, best first."""
        with self._lock:
            return self._open.search(query, limit) if self._open and limit > 0 else []

    def close(self) -> None:
        with self._lock:
            if self._open:
                self._open.close()
                self._open = None


class _Entry(NamedTuple):
    name: str
    server: str
    fingerprint: str
    fields: Fields


class _OpenIndex:
    def __init__(self) -> None:
        self._tables = Tables()
        self._vocabulary = Vocabulary()
        self._reader = QueryReader(self._tables.stem, self._vocabulary)
        self._digest: str | None = None
        self._entries: dict[int, _Entry] = {}
        self._rows = count()
        self._squashed_names: set[str] = set()
        self._server_sizes: Counter[str] = Counter()
        self._routes_called: dict[str, list[Route]] = {}

    def follow(self, roster: Roster) -> None:
        if roster.digest == self._digest:
            return
        stale = [
            row
            for row, entry in self._entries.items()
            if roster.fingerprints.get(entry.name) != entry.fingerprint
        ]
        for row in stale:
            self._vocabulary.remove(self._entries.pop(row).fields.words())
        kept = {entry.name for entry in self._entries.values()}
        added = {}
        self._routes_called = {}
        for name, route in roster.usable.items():
            for alias in {_bare(name), _bare(route.tool)}:
                self._routes_called.setdefault(alias, []).append(route)
            if name not in kept:
                row = next(self._rows)
                added[row] = fields = fields_of(route)
                self._entries[row] = _Entry(name, route.member.name, route.fingerprint, fields)
                self._vocabulary.add(fields.words())
        self._tables.change(stale, added)
        self._server_sizes = Counter(entry.server for entry in self._entries.values())
        self._squashed_names = set(map(squashed, self._routes_called))
        self._digest = roster.digest

    def search(self, query: str, limit: int) -> list[str]:
        return list(dict.fromkeys(self._named(query) + self._ranked(query, limit)))[:limit]

    def close(self) -> None:
        self._tables.close()

    def _named(self, query: str) -> list[str]:
        routes = self._routes_called.get(_bare(query), [])
        exact = query.strip()
        return [
            route.name
            for route in sorted(routes, key=lambda route: (route.name != exact, route.tool != exact))
        ]

    def _ranked(self, query: str, limit: int) -> list[str]:
        totals: dict[int, float] = defaultdict(float)
        breadths: dict[int, float] = defaultdict(float)
        for idea in self._reader.ideas(query, self._squashed_names):
            strengths = self._strengths(idea)
            # Rarity belongs to the idea: an unusual word for "get" tells no more than "get" does.
            rarity = math.log((len(self._entries) + 1) / (len(strengths) + 0.5))
            for row, strength in strengths.items():
                totals[row] += rarity * strength
                breadths[row] += strength
        totals, breadths = self._with_siblings(totals), self._with_siblings(breadths)
        # Meeting most of a query beats meeting one rare word of it. Breadth adds strengths and not
        # matches, or a tool that mentions everything once would win.
        order = (
            (-total * math.sqrt(breadths[row]), self._entries[row].name) for row, total in totals.items()
        )
        return [name for _, name in heapq.nsmallest(limit, order)]

    def _with_siblings(self, scores: dict[int, float]) -> dict[int, float]:
        bonuses: dict[str, float] = defaultdict(float)
        for row, score in scores.items():
            server = self._entries[row].server
            bonuses[server] += _SIBLINGS * score / (self._server_sizes[server] + 1)
        return {row: score + bonuses[self._entries[row].server] for row, score in scores.items()}

    def _strengths(self, idea: Idea) -> dict[int, float]:
        """Only a tool's best match counts, so a pile of synonyms earns no more than one."""
        best: dict[int, float] = {}
        for wording, share in idea.items():
            for scale, hits in self._tables.matches(wording):
                for row, score in hits:
                    if (strength := share * scale * score) > best.get(row, 0):
                        best[row] = strength
        return best


def _bare(name: str) -> str:
    return name.strip().strip("`'\"").lower()
