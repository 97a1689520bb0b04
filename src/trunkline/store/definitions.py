"""The definitions of tools that servers with `hold_changes` have listed, and which of them are accepted.

A server is known by its entry's name alone, or an upgrade that changed its command would start afresh.
A tool can have several accepted definitions, since clients' copies of a server may list different ones.
"""

import time
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import Struct

from trunkline.events.record import Json
from trunkline.redaction import REDACTOR
from trunkline.store.rows import plain
from trunkline.store.sqlite.database import Database
from trunkline.wire import codec
from trunkline.wire.codec import timestamp

SEEN_MARK = ""
"""The digest of a row that says only that a server's first roster has been seen. That may have been empty."""
_DEEPEST = 500


class Definition(NamedTuple):
    digest: str
    tool: str
    as_sent: object

    def to_row(self) -> tuple[str, str, bytes]:
        return self.digest, plain(REDACTOR.text(self.tool)), REDACTOR.encode(self.as_sent)


class HeldTool(Struct, frozen=True):
    server: str
    tool: str
    digest: str
    client: str | None
    """The named client whose copy of the server listed it first."""
    seen: float
    before: Json | None
    """The tool's last accepted definition. None if the tool is new."""
    after: Json

    @property
    def change(self) -> str:
        return "added" if self.before is None else "changed"

    def to_wire(self) -> Json:
        facts = {"server": self.server, "tool": self.tool, "change": self.change, "client": self.client}
        sides = {"seenAt": timestamp(self.seen), "before": self.before, "after": self.after}
        return {key: it for key, it in (facts | sides).items() if it is not None}


class Definitions(Protocol):
    """Each method raises only StoreError."""

    async def states(self, server: str) -> dict[str, bool]:
        """Whether each stored definition is accepted, by its digest. Empty until a first roster is added."""

    async def add(
        self, server: str, client: str | None, listed: Sequence[Definition], if_first: Collection[str]
    ) -> None:
        """They are held. But if nothing of the server is stored yet, those in `if_first` are accepted."""

    async def drop(self, server: str, client: str | None, digests: Collection[str]) -> None:
        """Forget those of these that are held, and came from that client's copy."""

    async def held(self) -> list[HeldTool]: ...

    async def accept(self, server: str, digests: Collection[str]) -> set[str]:
        """Returns those that are now accepted. Any other has been dropped since it was shown."""


def held_query(table: str) -> str:
    return f"""SELECT server, tool, digest, client, seen, accepted, definition FROM {table}
        WHERE (server, tool) IN (SELECT server, tool FROM {table} WHERE accepted IS NULL)
        ORDER BY server, tool, accepted, seen"""


def held_among(rows: Iterable[Sequence[Any]]) -> list[HeldTool]:
    """From the rows of `held_query`. What the same client's copy listed is the best one to compare with."""
    waiting, of_anyone, of_client = [], {}, {}
    for server, tool, digest, client, seen, accepted, stored in rows:
        definition = codec.decode(stored, _DEEPEST)
        if accepted is None:
            waiting.append((server, tool, digest, client, seen, definition))
        else:
            of_anyone[server, tool] = of_client[server, tool, client] = definition
    found: list[HeldTool] = []
    for server, tool, digest, client, seen, after in waiting:
        before = of_client.get((server, tool, client)) or of_anyone.get((server, tool))
        found.append(HeldTool(server, tool, digest, client or None, seen, before, after))
    return found


class SqliteDefinitions:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def states(self, server: str) -> dict[str, bool]:
        return self._states(server)

    async def add(
        self, server: str, client: str | None, listed: Sequence[Definition], if_first: Container[str]
    ) -> None:
        def insert(row: tuple[str, str, bytes], is_accepted: bool) -> bool:
            values = (plain(server), *row, plain(client or ""), now, now if is_accepted else None)
            sql = "INSERT OR IGNORE INTO definitions VALUES (?, ?, ?, ?, ?, ?, ?)"
            return self._database.write(sql, values) is not None

        now = time.time()
        self._database.verify()
        with self._database.transaction(durable=True):
            is_first = insert((SEEN_MARK, "", b"{}"), is_accepted=True)
            for it in listed:
                insert(it.to_row(), is_first and it.digest in if_first)

    async def drop(self, server: str, client: str | None, digests: Collection[str]) -> None:
        sql = "DELETE FROM definitions WHERE server = ? AND client = ? AND digest = ? AND accepted IS NULL"
        with self._database.transaction():
            for digest in digests:
                self._database.write(sql, (plain(server), plain(client or ""), digest))

    async def held(self) -> list[HeldTool]:
        self._database.verify()
        try:
            return held_among(self._database.read(held_query("definitions")))
        except codec.Malformed:
            raise self._database.damaged() from None

    async def accept(self, server: str, digests: Collection[str]) -> set[str]:
        sql = "UPDATE definitions SET accepted = ? WHERE server = ? AND digest = ? AND accepted IS NULL"
        self._database.verify()
        with self._database.transaction(durable=True):
            for digest in digests:
                self._database.write(sql, (time.time(), plain(server), digest))
        return self._states(server).keys() & set(digests)

    def _states(self, server: str) -> dict[str, bool]:
        self._database.verify()
        rows = self._database.read(
            "SELECT digest, accepted FROM definitions WHERE server = ?", (plain(server),)
        )
        return {digest: accepted is not None for digest, accepted in rows}
