"""What the user has allowed "always". Each check reads the store, so a revocation counts at once."""

import time
from collections.abc import Iterable

from msgspec import Struct, field
from msgspec.structs import astuple

from trunkline.events.record import Json
from trunkline.store.sqlite.database import Database, storable
from trunkline.wire.codec import timestamp


class Grant(Struct, frozen=True):
    id: str
    """Derived from all that it covers, so a changed tool or command has another."""
    project: str
    server: str
    """Empty for an engine's own tools."""
    tool: str
    """For those, the kind and the scope, such as `command git status *`."""
    granted: float = field(default_factory=time.time)

    def to_wire(self) -> Json:
        facts = {"id": self.id, "project": self.project, "server": self.server, "tool": self.tool}
        return facts | {"grantedAt": timestamp(self.granted)}


class Grants:
    def __init__(self, database: Database) -> None:
        self._database = database

    def has(self, grant_id: str) -> bool:
        self._database.verify()
        return bool(self._database.read("SELECT 1 FROM grants WHERE id = ?", (grant_id,)))

    def add(self, grants: Iterable[Grant]) -> None:
        self._database.verify()
        with self._database.transaction():
            for grant in grants:
                values = [storable(it) if isinstance(it, str) else it for it in astuple(grant)]
                self._database.write("REPLACE INTO grants VALUES (?, ?, ?, ?, ?)", values)

    def all(self) -> list[Grant]:
        self._database.verify()
        return [
            Grant(*row) for row in self._database.read("SELECT * FROM grants ORDER BY project, server, tool")
        ]

    def revoke(self, grant_ids: Iterable[str]) -> None:
        self._database.verify()
        with self._database.transaction(durable=True):
            for grant_id in grant_ids:
                self._database.write("DELETE FROM grants WHERE id = ?", (grant_id,))
