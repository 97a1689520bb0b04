"""The ledger's SQL for SQLite.

An index on `guard` would add a page to both commits of every call. So the newest rows, up to 16, are searched
one by one, and a trigger puts those that still have a guard into the index as newer ones arrive.
"""

from trunkline.store import rows
from trunkline.store.ledger import GUARD_SEC
from trunkline.store.repeats import ANSWERS

COLUMNS = ", ".join(rows.COLUMNS)
# Ids have no index, which every call would pay for. The calls that are asked for are recent.
BY_ID = "(SELECT seq FROM calls WHERE id = ? ORDER BY seq DESC LIMIT 1)"
MAY_BE_IN_DOUBT = "ifnull(standing, 'in_doubt') = 'in_doubt'"
FOUND_BY = "json_extract(CAST(finding AS TEXT), '$.by')"
IS_HELD = f"used_by IS NULL AND ifnull(approved_until, moment + {GUARD_SEC}) > ?"
HOLDER = f"SELECT expires, {COLUMNS}, keys.ending FROM keys JOIN calls ON seq = call WHERE key = ?"


def guarded(columns: str, test: str) -> str:
    """A query for the rows that have a guard and pass the test, in which parameters must be numbered."""
    return f"""SELECT {columns} FROM calls INDEXED BY calls_by_guard
        WHERE guard IS NOT NULL AND is_indexed AND {test}
        UNION ALL SELECT {columns} FROM calls WHERE seq >= (SELECT max(seq) FROM calls) / 16 * 16
        AND guard IS NOT NULL AND is_indexed IS NULL AND {test}"""


# Its parameters are a guard, this gateway, and the start of a call that is long in flight by now.
_MAY_STOP = "guard = ?1 AND (standing IS NOT NULL OR is_repeat OR gateway != ?2 OR started < ?3)"
CANDIDATES = guarded(f"guard, is_repeat, {COLUMNS}, ending", _MAY_STOP)
END_GUARD = f"UPDATE calls SET guard = NULL WHERE seq IN ({guarded('seq', 'guard = ?1 AND seq < ?2')})"

# With ?4, it inserts nothing if there are candidates: a row without an id is ignored.
# sqlite3 searches for an adapter for each None and each bytes, which would be a third of what a call costs
# here. So these two take "" for null, and a bytearray.
INSERT = f"""INSERT OR IGNORE INTO calls (
        guard, gateway, id, client, session, name, server, tool, digest, started, arguments)
    VALUES (nullif(?1, ''), ?2, CASE WHEN ?4 AND EXISTS ({guarded("1", _MAY_STOP)}) THEN NULL ELSE ?5 END,
        nullif(?6, ''), nullif(?7, ''), ?8, ?9, ?10, nullif(?11, ''), ?12, nullif(?13, x''))"""
# A row's number can be used again once it is pruned, so the id is checked too.
END = f"""UPDATE calls SET ended = ?, delivered = nullif(?, ''), standing = ?3, ending = ?, told = NULL,
    guard = CASE WHEN ?3 = 'in_doubt' OR told AND ?3 IN {ANSWERS} THEN guard END,
    handle = CASE ?3 WHEN 'in_doubt' THEN handle END
    WHERE seq = ? AND id = ?"""
