"""Tells real age from a jump of the database's clock, as `sqlite.clock` does for one machine.

There is no uptime to compare with, so the replicas' heartbeats read the clock. A long step between two
readings is a jump, and so is a time when no replica ran.
"""

NOW = "extract(epoch FROM clock_timestamp())::float8"

_LONGEST_STEP_SEC = 10

READ = f"""
    WITH last AS (
        SELECT {NOW} - seen AS step FROM trunkline_clock
        WHERE abs({NOW} - seen) > 0.5 FOR UPDATE SKIP LOCKED),
    moved AS (
        UPDATE trunkline_clock SET seen = seen + step,
            passed = passed + CASE WHEN step BETWEEN 0 AND {_LONGEST_STEP_SEC} THEN step ELSE 0 END
        FROM last RETURNING passed, step)
    INSERT INTO trunkline_jumps SELECT passed, step FROM moved WHERE step > {_LONGEST_STEP_SEC}"""


def now_for(lifetime: str) -> str:
    """SQL for the time, in seconds, by which to judge what lasts `lifetime`. That is SQL for seconds too."""
    return f"""(SELECT CASE WHEN {NOW} - seen > {_LONGEST_STEP_SEC} THEN seen ELSE {NOW} END
        - (SELECT coalesce(sum(size), 0) FROM trunkline_jumps WHERE at > passed - {lifetime})
        FROM trunkline_clock)"""
