"""The ledger's SQL for PostgreSQL. A call's row is open while its `standing` is null."""

from functools import cache

from trunkline.store import rows
from trunkline.store.ledger import APPROVAL_SEC, GUARD_SEC, MOST_LISTED
from trunkline.store.postgres import clock
from trunkline.store.repeats import ANSWERS

COLUMNS = ", ".join(f"calls.{name}" for name in rows.COLUMNS)
CALL = f"{COLUMNS}, calls.ending, calls.standing"

_FACTS = "id, gateway, client, session, name, server, tool, digest, started, arguments"
_FACT_VALUES = ", ".join(f"%({name})s" for name in _FACTS.split(", "))
_EXPIRY = "now() + make_interval(secs => %(lifetime)s)"
_IS_FREE = f"""keys.standing IS NOT NULL AND (keys.expires < to_timestamp({clock.now_for("%(lifetime)s")})
    OR keys.standing = 'not_run'
    OR (%(is_next_round)s AND keys.standing = 'input_required' AND keys.digest = %(digest)s))"""
HOLDER = f"""SELECT {COLUMNS}, keys.ending, keys.standing FROM trunkline_keys keys
    JOIN trunkline_calls calls ON calls.id = keys.call WHERE key = %(key)s AND NOT ({_IS_FREE})"""

# A call that another replica has open may be in doubt already, since a death shows only when a lease lapses.
_MAY_STOP = """guard IN (%(guard)s, %(former_guard)s)
    AND (standing IS NOT NULL OR is_repeat OR started < %(long_ago)s OR gateway != %(trusted)s)"""
_STAMP = "calls.id || coalesce(md5(finding), '')"
_IS_APPROVED = f"""EXISTS (SELECT 1 FROM trunkline_held
    WHERE guard = %(guard)s AND used_by IS NULL AND approved_until > {clock.NOW})"""
PRECEDENTS = f"""SELECT {_IS_APPROVED}, {clock.now_for(str(GUARD_SEC))}, found.* FROM (SELECT) one LEFT JOIN (
    SELECT {_STAMP}, (SELECT alive_until FROM trunkline_gateways WHERE id = gateway), guard, is_repeat, {CALL}
    FROM trunkline_calls calls WHERE {_MAY_STOP}) found ON true ORDER BY seq DESC"""

_ENDING = f"""ended = %(ended)s, delivered = %(delivered)s, standing = %(standing)s, ending = %(kept)s,
    guard = CASE WHEN %(standing)s = 'in_doubt' OR calls.told AND %(standing)s IN {ANSWERS}
        THEN calls.guard END, told = NULL,
    handle = CASE %(standing)s WHEN 'in_doubt' THEN calls.handle END"""
END = f"UPDATE trunkline_calls calls SET {_ENDING} WHERE id = %(id)s AND standing IS NULL"
# Its `begin` may yet arrive, on a connection that was given up. This row then stands in its way.
END_UNBEGUN = f"""INSERT INTO trunkline_calls AS calls ({_FACTS}, ended, delivered, standing, ending, guard)
    VALUES ({_FACT_VALUES}, %(ended)s, %(delivered)s, %(standing)s, %(kept)s,
        CASE %(standing)s WHEN 'in_doubt' THEN %(guard)s END)
    ON CONFLICT (id) DO UPDATE SET {_ENDING} WHERE calls.standing IS NULL"""
# A statement of its own, or it could not see a key that was committed while the last one waited.
RELEASE_UNBEGUN_KEY = "DELETE FROM trunkline_keys WHERE call = %(id)s AND standing IS NULL"
END_AND_RELEASE_KEY = f"""WITH closed AS ({END} RETURNING id)
    DELETE FROM trunkline_keys WHERE call IN (SELECT id FROM closed)"""
END_AND_SETTLE_KEY = f"""WITH closed AS ({END} RETURNING id)
    UPDATE trunkline_keys SET standing = %(standing)s, ending = %(whole)s, expires = {_EXPIRY}
    WHERE call IN (SELECT id FROM closed)"""

TAKE_TURN = "SELECT pg_advisory_xact_lock(hashtext('trunkline'), hashtext(%(guard)s))"
"""Before a statement that uses or ends a permission, so that it sees what any rival has done."""
_USED = "guard = %(guard)s AND used_by = %(id)s"
RETURN_APPROVAL = f"UPDATE trunkline_held SET used_by = NULL WHERE {_USED}"
DROP_APPROVAL = f"DELETE FROM trunkline_held WHERE {_USED}"
# Not if the others gave this call up for dead, since it is then in doubt itself.
END_GUARD = """UPDATE trunkline_calls SET guard = NULL WHERE guard = %(guard)s
    AND seq < (SELECT seq FROM trunkline_calls WHERE id = %(id)s AND standing = %(standing)s)"""

HOLD = f"INSERT INTO trunkline_held VALUES (%(id)s, %(guard)s, {clock.NOW}) ON CONFLICT DO NOTHING"
_IS_HELD = f"used_by IS NULL AND coalesce(approved_until, moment + {GUARD_SEC}) > {clock.NOW}"
HELD = f"""SELECT * FROM (
    SELECT DISTINCT ON (held.guard) max(approved_until) OVER (PARTITION BY held.guard), {CALL}
    FROM trunkline_held held JOIN trunkline_calls calls ON id = call WHERE {_IS_HELD}
    ORDER BY held.guard, seq DESC) latest ORDER BY seq DESC LIMIT {MOST_LISTED}"""
APPROVE = f"""WITH approved AS (
        UPDATE trunkline_held SET approved_until = {clock.NOW} + {APPROVAL_SEC} WHERE used_by IS NULL
        AND guard = (SELECT guard FROM trunkline_held WHERE call = %(id)s AND {_IS_HELD})
        RETURNING call, approved_until)
    SELECT approved_until, {CALL} FROM approved JOIN trunkline_calls calls ON id = call WHERE id = %(id)s"""

SET_FINDING = """WITH changed AS (
        UPDATE trunkline_calls SET finding = %(finding)s, found_by = %(by)s, told = NULL,
            handle = CASE WHEN %(by)s = 'server' THEN left(handle, 0) ELSE handle END
        WHERE id = %(id)s AND standing = 'in_doubt' AND found_by IS DISTINCT FROM 'server' RETURNING id),
    freed AS (UPDATE trunkline_keys SET standing = %(key_standing)s WHERE call IN (SELECT id FROM changed))
    SELECT id FROM changed"""
MARK_TOLD = f"""UPDATE trunkline_calls SET told = true
    WHERE id = %(id)s AND (found_by IS NOT DISTINCT FROM %(by)s OR standing IN {ANSWERS})"""
SET_HANDLE = """UPDATE trunkline_calls SET handle = %(handle)s,
        delivered = CASE WHEN standing IS NOT NULL AND ending IS NULL THEN 'yes' ELSE delivered END
    WHERE id = %(id)s AND coalesce(standing, 'in_doubt') = 'in_doubt'"""
OPEN_TASKS = f"""SELECT {CALL} FROM trunkline_calls calls WHERE handle > '' AND server = %(server)s
    AND client IS NOT DISTINCT FROM %(client)s AND started >= %(since)s AND standing = 'in_doubt'
    ORDER BY seq DESC LIMIT {MOST_LISTED}"""


@cache
def begin(*, has_key: bool, is_guarded: bool, is_permitted: bool) -> str:
    """It returns no row if the key is held, or if a call that was not `weighed` may be in its way."""
    tests = ["true"]
    if is_guarded:
        unweighed = f"{_MAY_STOP} AND {_STAMP} != ALL(%(weighed)s::text[])"
        tests.append(f"NOT EXISTS (SELECT 1 FROM trunkline_calls calls WHERE {unweighed})")
    if is_permitted:
        tests.append(f"(NOT %(uses_approval)s OR {_IS_APPROVED})")
    source, steps = f"WHERE {' AND '.join(tests)}", []
    if has_key:
        steps.append(f"""taken AS (
            INSERT INTO trunkline_keys AS keys SELECT %(key)s, %(id)s, %(digest)s, {_EXPIRY} {source}
            ON CONFLICT (key) DO UPDATE
            SET call = %(id)s, digest = %(digest)s, expires = excluded.expires, standing = NULL, ending = NULL
            WHERE {_IS_FREE} RETURNING 1)""")
        source = "FROM taken"
    last = f"""INSERT INTO trunkline_calls ({_FACTS}, guard, is_repeat)
        SELECT {_FACT_VALUES}, %(guard)s, %(is_repeat)s {source} RETURNING seq"""
    if not is_permitted:
        return f"WITH {steps[0]} {last}" if steps else last
    steps.append(f"begun AS ({last})")
    steps.append("""used AS (UPDATE trunkline_held SET used_by = %(id)s
        WHERE guard = %(guard)s AND used_by IS NULL AND EXISTS (SELECT 1 FROM begun))""")
    steps.append("""adopted AS (UPDATE trunkline_calls SET guard = %(guard)s
        WHERE guard = %(former_guard)s AND id = ANY(%(resolved)s) AND EXISTS (SELECT 1 FROM begun))""")
    return f"{TAKE_TURN}; WITH {', '.join(steps)} SELECT seq FROM begun"
