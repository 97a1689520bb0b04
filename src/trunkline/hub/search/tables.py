"""The FTS5 tables: they stem words, and say how strongly each tool holds a phrase."""

import math
import sqlite3
from collections.abc import Iterator

from trunkline.hub.search.fields import Fields
from trunkline.hub.search.words import words_of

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
