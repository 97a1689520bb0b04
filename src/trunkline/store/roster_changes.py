"""How each hub's tools have changed."""

import logging
import time
from collections.abc import Mapping

from msgspec import Struct

from trunkline.events.record import Json
from trunkline.interfaces.errors import StoreError
from trunkline.redaction import REDACTOR
from trunkline.store.sqlite.database import Database, storable
from trunkline.wire import codec

log = logging.getLogger(__name__)

_MOST_TOOLS = 200
_MOST_DEFINITION_BYTES = 128 * 1024


class RosterChange(Struct, frozen=True):
    place: int
    source: str
    moment: float
    counts: dict[str, int]
    """How many tools were `added`, `removed` and `changed`."""
    tools: list[Json]
    """The first of them: `name`, `change` and, if there was room, the definitions `before` and `after`."""
    gateway: str = ""
    """In words. An earlier release did not store it."""


class RosterChanges:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(
        self, source: str, before: Mapping[str, Json], after: Mapping[str, Json], gateway: str = ""
    ) -> None:
        """Each is a whole roster, by exposed name. A change that cannot be stored is only logged."""
        names = {
            "changed": sorted(name for name in before.keys() & after.keys() if before[name] != after[name]),
            "removed": sorted(before.keys() - after.keys()),
            "added": sorted(after.keys() - before.keys()),
        }
        tools: list[Json] = [{"name": name, "change": change} for change in names for name in names[change]]
        if not tools:
            return
        del tools[_MOST_TOOLS:]
        room = _MOST_DEFINITION_BYTES
        for tool in tools:
            sides = REDACTOR.value({"before": before.get(tool["name"]), "after": after.get(tool["name"])})
            if (size := len(codec.encode(sides))) <= room:
                tool.update(sides)
                room -= size
        counts = {it: len(names[it]) for it in names}
        difference = codec.encode({"counts": counts, "tools": tools, "gateway": REDACTOR.text(gateway)})
        try:
            self._database.verify()
            self._database.write(
                "INSERT INTO roster_changes VALUES (NULL, ?, ?, ?)",
                (storable(source), time.time(), difference),
            )
        except StoreError as error:
            log.warning("a change of tools is not recorded: %s", error)

    def latest(self, count: int, before: int | None = None) -> list[RosterChange]:
        """Newest first. Raises StoreError."""
        rows = self._database.read(
            "SELECT * FROM roster_changes WHERE ?1 IS NULL OR seq < ?1 ORDER BY seq DESC LIMIT ?2",
            (before, count),
        )
        return [RosterChange(*row, **self._database.decode(difference)) for *row, difference in rows]
