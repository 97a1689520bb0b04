"""The definitions of tools that all replicas accept or hold."""

from collections.abc import Collection, Sequence

from trunkline.store.definitions import SEEN_MARK, Definition, HeldTool, held_among, held_query
from trunkline.store.postgres.database import Connections
from trunkline.store.rows import plain

_NOW = "extract(epoch FROM now())::float8"
# One statement, so that of replicas that start together exactly one has the first roster.
_ADD = f"""WITH mark AS (
        INSERT INTO trunkline_definitions VALUES (%(server)s, %(mark)s, '', '{{}}', '', {_NOW}, {_NOW})
        ON CONFLICT DO NOTHING RETURNING 1)
    INSERT INTO trunkline_definitions
    SELECT %(server)s, digest, tool, definition, %(client)s, {_NOW},
        CASE WHEN EXISTS (SELECT 1 FROM mark) AND digest = ANY(%(if_first)s::text[]) THEN {_NOW} END
    FROM unnest(%(digests)s::text[], %(tools)s::text[], %(definitions)s::bytea[])
        AS listed (digest, tool, definition)
    ORDER BY digest ON CONFLICT DO NOTHING"""
_THESE = "server = %(server)s AND digest = ANY(%(digests)s::text[])"
_DROP = f"DELETE FROM trunkline_definitions WHERE {_THESE} AND client = %(client)s AND accepted IS NULL"
_ACCEPT = f"""UPDATE trunkline_definitions SET accepted = coalesce(accepted, {_NOW})
    WHERE {_THESE} RETURNING digest"""
_STATES = "SELECT digest, accepted IS NOT NULL FROM trunkline_definitions WHERE server = %(server)s"


class PostgresDefinitions:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def states(self, server: str) -> dict[str, bool]:
        return dict(await self._connections.run(_STATES, {"server": plain(server)}))

    async def add(
        self, server: str, client: str | None, listed: Sequence[Definition], if_first: Collection[str]
    ) -> None:
        rows = [it.to_row() for it in listed]
        columns = {name: [it[n] for it in rows] for n, name in enumerate(("digests", "tools", "definitions"))}
        whose = {"server": plain(server), "client": plain(client or "")}
        await self._connections.run(_ADD, {**whose, **columns, "mark": SEEN_MARK, "if_first": list(if_first)})

    async def drop(self, server: str, client: str | None, digests: Collection[str]) -> None:
        values = {"server": plain(server), "client": plain(client or ""), "digests": list(digests)}
        await self._connections.run(_DROP, values)

    async def held(self) -> list[HeldTool]:
        return held_among(await self._connections.run(held_query("trunkline_definitions")))

    async def accept(self, server: str, digests: Collection[str]) -> set[str]:
        values = {"server": plain(server), "digests": list(map(plain, digests))}
        return {digest for (digest,) in await self._connections.run(_ACCEPT, values)}
