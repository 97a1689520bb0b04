"""The parts of the store, on one database."""

import logging
from pathlib import Path

import anyio

from trunkline.config.model import Retention
from trunkline.store.database import Database
from trunkline.store.errors import StoreError
from trunkline.store.grants import Grants
from trunkline.store.pruning import prune
from trunkline.store.results import KeptResults
from trunkline.store.roster_changes import RosterChanges
from trunkline.store.shelf import Shelf
from trunkline.store.sqlite_ledger import SqliteLedger

log = logging.getLogger(__name__)

_PRUNE_EVERY_SEC = 60


class Store:
    def __init__(self, state_folder: Path, retention: Retention) -> None:
        self._database = Database(state_folder / "store")
        self._retention = retention
        self.ledger = SqliteLedger(self._database, retention.key_hours * 3600)
        self.grants = Grants(self._database)
        self.results = KeptResults(self._database, retention.result_hours * 3600)
        self.roster_changes = RosterChanges(self._database)
        self.shelf = Shelf(self._database)

    async def keep_pruned(self) -> None:
        last_trouble = None
        while True:
            try:
                for _ in prune(self._database, self.shelf, self._retention):
                    await anyio.sleep(0.002)  # Lets other processes write too.
                last_trouble = None
            except StoreError as error:
                if str(error) != last_trouble:
                    log.warning("%s", last_trouble := str(error))
            await anyio.sleep(_PRUNE_EVERY_SEC)

    def close(self) -> None:
        self.ledger.close()
        self._database.close()
