"""The FTS5 table: stems words, and scores the rows that hold one."""

import sqlite3
from collections.abc import Iterable

from trunkline.hub.search.fields import Fields

_WEIGHTS = {"name": 4.0, "server": 2.0, "summary": 1.5, "details": 0.5, "parameters": 0.4}

_SCHEMA = f"""
CREATE VIRTUAL TABLE tools USING fts5({", ".join(Fields._fields)}, tokenize = 'porter unicode61');
CREATE VIRTUAL TABLE scratch USING fts5(text, tokenize = 'porter unicode61');
CREATE VIRTUAL TABLE scratch_stems USING fts5vocab(scratch, instance);
"""


class Table:
    def __init__(self) -> None:
        # Callers take turns, but not always on one thread.
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.executescript(_SCHEMA)

    def change(self, removed: Iterable[int], added: Iterable[tuple[int, Fields]]) -> None:
        with self._db:
            self._db.executemany("DELETE FROM tools WHERE rowid = ?", ((row,) for row in removed))
            self._db.executemany(
                f"INSERT INTO tools (rowid, {', '.join(Fields._fields)}) VALUES (?, ?, ?, ?, ?, ?)",
                ((row, *map(" ".join, fields)) for row, fields in added),
            )

    def scores(self, words: list[str], prefix: bool = False) -> list[tuple[int, float]]:
        """The rows that hold all of `words`, each with its BM25 score. The words hold no quotes."""
        weights = ", ".join(str(_WEIGHTS[field]) for field in Fields._fields)
        match = " ".join(f'"{word}"' for word in words) + "*" * prefix
        statement = f"SELECT rowid, -bm25(tools, {weights}) FROM tools WHERE tools MATCH ?"
        return self._db.execute(statement, (match,)).fetchall()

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
