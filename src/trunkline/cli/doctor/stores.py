"""Checks that the stores can be used."""

from contextlib import closing

import anyio

from trunkline.cli.doctor.finding import Finding, from_message
from trunkline.config.folders import state_folder
from trunkline.config.model import Config, ConfigError
from trunkline.store.database import Database
from trunkline.store.errors import StoreError
from trunkline.store.ledger import Query
from trunkline.store.store import Store


async def check_store() -> Finding:
    """In a thread, since a large or locked store would hold up the other checks."""
    return await anyio.to_thread.run_sync(_try_store)


def _try_store() -> Finding:
    database = Database(state_folder() / "store")
    try:
        if database.read("PRAGMA quick_check(1)") != [("ok",)]:
            raise database.damaged()
        with database.transaction():  # Only a write shows that it can be written.
            database.write(f"PRAGMA user_version = {database.read('PRAGMA user_version')[0][0]}")
    except StoreError as error:
        return from_message(error, "Move its folder aside to start afresh.")
    finally:
        database.close()
    return Finding("ok", str(database.path))


async def check_shared_store(config: Config) -> Finding:
    return await anyio.to_thread.run_sync(_try_shared_store, config)


def _try_shared_store(config: Config) -> Finding:
    try:
        with closing(Store(state_folder(), config.retention, config.store)) as store:
            next(store.ledger.calls(Query()), None)
    except ConfigError as mistake:
        return from_message(mistake)
    except StoreError as error:
        return from_message(error, 'Check the URL under "store", and that the database is up.')
    return Finding("ok", "the ledger can be read and written")
