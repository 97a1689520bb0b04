"""What the page's tests do again and again."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.support.world import until
from tests.trunkline.ui.pages import entry_for, outcome_of
from trunkline.store.ledger import Query

ON_SHARED_LOOP = pytest.mark.asyncio(loop_scope="session")
ONLY_SQLITE = pytest.mark.parametrize("either_store", ["sqlite"], indirect=True)
DIES = {"steps": 0, "then": "die"}
"""The arguments with which the test server's `progress` leaves a call in doubt."""


async def go(page, view):
    await page.get_by_role("navigation").get_by_role("link", name=view).press("Enter")
    await expect(page.get_by_role("heading", level=1)).to_contain_text(view)


async def tab_to(page, target):
    await expect(target).to_be_visible()
    for _ in range(30):
        await page.keyboard.press("Tab")
        if await target.evaluate("it => it === document.activeElement"):
            return
    pytest.fail(f"Tab never reaches {target}")


def recorded(store, call_id):
    return next(store.ledger.calls(Query(call_id=call_id)))


async def record(store, tool, arguments=None, *, server="files", **ending):
    """Like `add_call`, in either database."""
    entry, begun = entry_for(tool, arguments, server), asyncio.Future()
    store.ledger.begin(entry, begun.set_result)
    assert await begun is None
    store.ledger.end(entry, outcome_of(entry, **ending))
    await until(lambda: recorded(store, entry.id).ending)
    return entry.id
