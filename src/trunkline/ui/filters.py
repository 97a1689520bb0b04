"""Finds calls by what the user typed, and suggests what to type."""

from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from trunkline.events.record import Json
from trunkline.store.ledger import Query, Recorded
from trunkline.store.store import Store

_MOST_SESSIONS_SUGGESTED = 100


def find(store: Store, typed: Query, most: int) -> list[Recorded]:
    """Case and spaces count only if something matches exactly."""
    query = replace(typed, session=typed.session and store.sessions.whole_id(typed.session))
    if query.standing == "failed":  # A call in doubt has failed too.
        query = replace(query, standing=None, has_failure=True)
    if (found := list(islice(store.ledger.calls(query), most))) or not (
        typed.server or typed.tool or typed.session
    ):
        return found
    names = store.ledger.names()
    loose = replace(
        query,
        server=_as_stored(typed.server, (server for server, _, _ in names)),
        tool=_as_stored(typed.tool, (it for _, *both in names for it in both)),
        session=query.session and _session_as_stored(store, query.session),
    )
    return [] if loose == query else list(islice(store.ledger.calls(loose), most))


def suggestions(store: Store) -> Json:
    """By filter, each value with its label."""
    names, sessions = store.ledger.names(), store.sessions.headings()[:_MOST_SESSIONS_SUGGESTED]
    return {
        "server": [(it, None) for it in sorted({server for server, _, _ in names})],
        "tool": [(it, None) for it in sorted({name for _, _, name in names})],
        "session": [(it.id, it.title) for it in sessions],
    }


def _folded(text: str) -> str:
    return "".join(text.split()).casefold()


def _as_stored(typed: str | None, stored: Iterable[str]) -> str | None:
    if not (wanted := _folded(typed or "")):
        return None
    alike = [it for it in stored if _folded(it) == wanted]
    return typed if typed in alike or not alike else alike[0]


def _session_as_stored(store: Store, typed: str) -> str | None:
    if store.sessions.find(typed):
        return typed
    return store.sessions.whole_id(_folded(typed)) or None
