"""Starts `trunkline ui`, and fills the ledger that it shows."""

import contextlib
import sqlite3
from contextlib import asynccontextmanager

from msgspec.structs import replace

from trunkline.store.ledger import Entry, StoredOutcome, died


@asynccontextmanager
async def running_ui(world, stderr=b"", port=0, **env):
    """Yields the line that it prints. It must end cleanly, having logged just `stderr`."""
    process = await world.spawn("ui", "--port", str(port), env=env, log=(log := world.root / "ui.log"))
    try:
        yield (await process.stdout.readline()).decode().strip()
    finally:
        process.terminate()
        await process.wait()
    assert (process.returncode, log.read_bytes()) == (0, stderr)


def entry_for(tool, arguments, server):
    return Entry(f"call_{tool.encode().hex()}", None, f"{server}__{tool}", server, tool, arguments or {})


def outcome_of(entry, text="done", status="ok", **failure):
    """With any fields of a failure record, it failed so."""
    if failure:
        return StoredOutcome("failed", failure=replace(died(entry).failure, **failure))
    return StoredOutcome(status, {"content": [{"type": "text", "text": text}]})


def begin_call(store, tool, arguments=None, *, server="files"):
    entry = entry_for(tool, arguments, server)
    store.ledger.begin(entry, lambda holder: None)
    store.ledger._write_together()  # Not at the next turn of the loop.
    return entry


def add_call(store, tool, arguments=None, *, server="files", **ending):
    entry = begin_call(store, tool, arguments, server=server)
    store.ledger.end(entry, outcome_of(entry, **ending))
    store.ledger._write_together()
    return entry.id


def repeat_last_call(world, times):
    """The nth copy is `call_n`, and took n ms."""
    with contextlib.closing(sqlite3.connect(world.state / "store/trunkline.db")) as connection, connection:
        kept = "gateway, name, server, tool, started, standing, delivered, arguments, ending"
        connection.execute(
            f"""WITH RECURSIVE copies(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)
            INSERT INTO calls (id, ended, {kept}) SELECT 'call_' || n, started + n / 1000.0, {kept}
            FROM copies, (SELECT * FROM calls ORDER BY seq DESC LIMIT 1) ORDER BY n""",
            (times,),
        )
