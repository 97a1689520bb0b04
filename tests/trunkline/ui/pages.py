"""Starts `trunkline ui`, and fills the ledger that it shows."""

import asyncio
import contextlib
import sqlite3
from contextlib import asynccontextmanager

from tests.support.world import TRUNKLINE
from trunkline.store.ledger import Ending, Entry, died


@asynccontextmanager
async def running_ui(world, **env):
    """Yields the line that it prints. It must end cleanly, with nothing on stderr."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        TRUNKLINE, "ui", env=world.env | env, stdout=pipe, stderr=pipe
    )
    try:
        yield (await process.stdout.readline()).decode().strip()
    finally:
        process.terminate()
        _, complaints = await process.communicate()
    assert (process.returncode, complaints) == (0, b"")


def begin_call(store, tool, arguments=None, *, server="files"):
    entry = Entry(f"call_{tool.encode().hex()}", None, f"{server}__{tool}", server, tool, arguments or {})
    store.ledger.begin(entry, lambda holder: None)
    store.ledger._write_together()  # Not at the next turn of the loop.
    return entry


def add_call(store, tool, arguments=None, *, server="files", text="done", status="ok", **failure):
    """With any fields of a failure record, it failed so."""
    entry = begin_call(store, tool, arguments, server=server)
    ending = Ending(status, {"content": [{"type": "text", "text": text}]})
    if failure:
        ending = Ending("failed", failure=died(entry).failure.model_copy(update=failure))
    store.ledger.end(entry, ending)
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
