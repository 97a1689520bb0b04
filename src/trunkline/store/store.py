"""Puts the store's parts together, on SQLite alone or with PostgreSQL, and keeps them pruned."""

import logging
import os
from collections.abc import Awaitable, Callable
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from trunkline.config.errors import ConfigError
from trunkline.config.model import Retention
from trunkline.interfaces.errors import StoreError
from trunkline.store.coordination import Coordination, LocalCoordination
from trunkline.store.definitions import Definitions, SqliteDefinitions
from trunkline.store.grants import Grants
from trunkline.store.ledger import Ledger
from trunkline.store.logins import Logins, PostgresLogins, SqliteLogins
from trunkline.store.results import KeptResults, ResultTable, SqliteResults
from trunkline.store.roster_changes import RosterChanges
from trunkline.store.sqlite.database import Database
from trunkline.store.sqlite.ledger import SqliteLedger
from trunkline.store.sqlite.pruning import prune

if TYPE_CHECKING:
    from trunkline.store.sessions import SessionStore

log = logging.getLogger(__name__)

_PRUNE_EVERY_SEC = 60


class Store:
    ledger: Ledger
    coordination: Coordination
    definitions: Definitions
    logins: Logins

    def __init__(self, state_folder: Path, retention: Retention, shared_url: str | None = None) -> None:
        """With `shared_url`, what replicas share is in PostgreSQL. The rest is always on this machine."""
        self._database = Database(state_folder / "store")
        self._retention = retention
        self._prune_shared: Callable[[], Awaitable[None]] | None = None
        if shared_url:
            table = self._share(shared_url)
        else:
            self.ledger, self.coordination = (
                SqliteLedger(self._database, retention.key_hours * 3600),
                LocalCoordination(),
            )
            table = SqliteResults(self._database)
            self.definitions = SqliteDefinitions(self._database)
            self.logins = Logins(SqliteLogins(self._database))
        self.grants = Grants(self._database)
        self.results = KeptResults(table, retention.result_hours * 3600)
        self.roster_changes = RosterChanges(self._database)

    @cached_property
    def sessions(self) -> "SessionStore":
        # It needs the event union, which an MCP client does not.
        from trunkline.store.sessions import SessionStore

        return SessionStore(self._database)

    async def keep_pruned(self) -> None:
        last_trouble = None
        while True:
            try:
                for _ in prune(self._database, lambda it: self.sessions.prune(it), self._retention):
                    await anyio.sleep(0.002)  # Lets other processes write too.
                if os.path.exists(self._database.checkpoints):
                    await self.sessions.prune_checkpoints()
                    await self.sessions.fit_checkpoints(self._retention.max_bytes)
                if self._prune_shared:
                    await self._prune_shared()
                last_trouble = None
            except StoreError as error:
                if str(error) != last_trouble:
                    log.warning("%s", last_trouble := str(error))
            await anyio.sleep(_PRUNE_EVERY_SEC)

    def close(self) -> None:
        self.logins.close()
        self.ledger.close()
        self._database.close()

    def _share(self, url: str) -> ResultTable:
        try:
            from trunkline.store.postgres import definitions, ledger, shared
            from trunkline.store.postgres.database import Connections
        except ImportError:
            raise ConfigError(
                '"store" names PostgreSQL. Install Trunkline with the extra [postgres].'
            ) from None
        database = Connections(url)
        self.ledger = calls = ledger.PostgresLedger(database, self._retention.key_hours * 3600)
        self.coordination = shared.Replicas(database, calls.until_ready)
        self.definitions = definitions.PostgresDefinitions(database)
        self.logins = Logins(PostgresLogins(database))
        self._prune_shared = partial(shared.prune, database, self._retention)
        return shared.PostgresResults(database)
