"""Reads the whole of one server's prompts, resources or resource templates."""

import asyncio
from collections.abc import Awaitable, Callable

import anyio

from trunkline.events.record import Json
from trunkline.hub.listing.items import nameless
from trunkline.interfaces.connection import AttemptFailure, Connection, Requester, ServerTask, SilentListener
from trunkline.interfaces.hub import LISTS

_PATIENCE_SEC = 10
_MOST_ITEMS = 100_000
_MOST_NAMED = 20


class ListListener(SilentListener):
    why_no_answer = "There is nobody to ask during a listing."


def usable_items(method: str, page: object) -> list[Json]:
    items = page if isinstance(page, list) else ()
    return [it for it in items if isinstance(it, dict) and isinstance(it.get(LISTS[method][2]), str)]


async def read_list(
    method: str, fetch: Callable[[str, Json], Awaitable[Json]], note: Callable[[str, list[str]], None]
) -> list[Json] | None:
    """`fetch` gives one page, and `note` hears what is left out. None means that the server gave no list."""
    _, key, id_key = LISTS[method]
    has_answered = False
    items: dict[str, Json] = {}
    left_out: dict[str, None] = {}
    cursors: list[str | None] = [None]
    with anyio.move_on_after(_PATIENCE_SEC):
        while len(items) < _MOST_ITEMS:
            page = await fetch(method, {} if cursors[-1] is None else {"cursor": cursors[-1]})
            has_answered = has_answered or key in page
            for item in page[key] if isinstance(page.get(key), list) else ():
                if usable_items(method, [item]):
                    items.setdefault(item[id_key], item)
                elif len(left_out) < _MOST_NAMED:
                    left_out[nameless(method, item)] = None
            if not isinstance(cursor := page.get("nextCursor"), str) or cursor in cursors:
                break
            cursors.append(cursor)
    if not has_answered:
        return None
    note(method, list(left_out))
    return list(items.values())


async def fetch_page(connection: Connection, method: str, params: Json) -> Json:
    """For the gateway's own sake, so it is no use of the server. A failure is an empty page."""
    listener = _OnePage()
    attempt = connection.request(method, params, Requester(), listener)
    try:
        return await asyncio.shield(listener.page)
    finally:
        if not listener.page.done():
            attempt.withdraw(f"{method} was given up")


class _OnePage(ListListener):
    def __init__(self) -> None:
        self.page: asyncio.Future[Json] = asyncio.get_running_loop().create_future()

    def may_send(self) -> bool:
        return True

    def answered(self, result: Json) -> None:
        self.page.set_result(result)

    def failed(self, attempt_failure: AttemptFailure) -> None:
        self.page.set_result({})

    def answered_late(self, result: Json) -> None:
        pass

    def task_changed(self, task: ServerTask) -> None:
        pass
