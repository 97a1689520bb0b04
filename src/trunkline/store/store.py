"""The parts of the store."""

import logging
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from trunkline.config.model import ConfigError, Retention
from trunkline.store.coordination import Alone, Coordination
from trunkline.store.database import Database
from trunkline.store.errors import StoreError
from trunkline.store.grants import Grants
from trunkline.store.ledger import Ledger
from trunkline.store.pruning import prune
from trunkline.store.results import KeptResults, ResultTable, SqliteResults
from trunkline.store.roster_changes import RosterChanges
from trunkline.store.sqlite_ledger import SqliteLedger

if TYPE_CHECKING:
    from trunkline.store.shelf import Shelf

log = logging.getLogger(__name__)

_PRUNE_EVERY_SEC = 60


class Store:
    ledger: Ledger
    coordination: Coordination

    def __init__(self, state_folder: Path, retention: Retention, shared_url: str | None = None) -> None:
        """With `shared_url`, what replicas share is in PostgreSQL. The rest is always on this machine."""
        self._database = Database(state_folder / "store")
        self._retention = retention
        self._prune_shared: Callable[[], Awaitable[None]] | None = None
        if shared_url:
            table = self._share(shared_url)
        else:
            self.ledger, self.coordination = SqliteLedger(self._database, retention.key_hours * 3600), Alone()
            table = SqliteResults(self._database)
        self.grants = Grants(self._database)
        self.results = KeptResults(table, retention.result_hours * 3600)
        self.roster_changes = RosterChanges(self._database)

    @cached_property
    def shelf(self) -> "Shelf":
        from trunkline.store.shelf import Shelf  # It needs the event union, which an MCP client does not.

        return Shelf(self._database)

    async def keep_pruned(self) -> None:
        last_trouble = None
        while True:
            try:
                for _ in prune(self._database, lambda it: self.shelf.prune(it), self._retention):
                    await anyio.sleep(0.002)  # Lets other processes write too.
                if self._prune_shared:
                    await self._prune_shared()
                last_trouble = None
            except StoreError as error:
                if str(error) != last_trouble:
                    log.warning("%s", last_trouble := str(error))
            await anyio.sleep(_PRUNE_EVERY_SEC)

    def close(self) -> None:
        self.ledger.close()
        self._database.close()

    def _share(self, url: str) -> ResultTable:
        try:
            from trunkline.store.postgres import connections, ledger, shared
        except ImportError:
            raise ConfigError(
                '"store" names PostgreSQL. Install Trunkline with the extra [postgres].'
            ) from None
        database = connections.Connections(url)
        self.ledger = calls = ledger.PostgresLedger(database, self._retention.key_hours * 3600)
        self.coordination = shared.Replicas(database, calls.until_ready)
        self._prune_shared = partial(shared.prune, database, self._retention)
        return shared.PostgresResults(database)
