"""Held calls, and findings."""

import re

from playwright.async_api import expect

from conformance.page.steps import DIES, ON_SHARED_LOOP, go, record, recorded, tab_to
from tests.support.mcp_clients import LEGACY
from tests.support.world import server, until
from trunkline.store.ledger import Finding

pytestmark = ON_SHARED_LOOP


async def test_a_held_repeat_is_counted_approved_and_run_once(world, serve, page):
    client = await (await serve("stdio", {"files": server()})).connect(LEGACY)
    await client.call("files__progress", **DIES)
    assert "trunkline/held" in (await client.call("files__progress", **DIES))["_meta"]
    await page.reload()
    await expect(page).to_have_title("(2) To decide · Trunkline")
    held, dialog = page.get_by_role("region", name="Held"), page.get_by_role("dialog")
    await expect(held).to_contain_text("may have run")

    await held.get_by_role("button", name="Approve").dblclick()
    await expect(dialog).to_contain_text('"then": "die"')
    await page.keyboard.press("Enter")  # Cancel has the focus.
    await expect(dialog).to_be_hidden()
    assert "trunkline/held" in (await client.call("files__progress", **DIES))["_meta"]

    await page.reload()
    await held.get_by_role("button", name="Approve").click()
    await dialog.get_by_role("button", name="Approve once").click()
    await expect(held).to_contain_text("Approved.")
    await expect(page).to_have_title("(1) To decide · Trunkline")
    for _ in range(2):
        await client.call("files__progress", **DIES)
    assert world.ran() == ["progress"] * 2


async def test_a_finding_made_by_keyboard_lets_the_repeat_run(world, store, serve, page):
    client = await (await serve("stdio", {"files": server()})).connect(LEGACY)
    lost = (await client.call("files__progress", **DIES))["_meta"]["trunkline/failure"]["callId"]
    await expect(page.get_by_role("article")).to_contain_text(
        re.compile("disk full.*A repeat will run", re.S)
    )
    await tab_to(page, page.get_by_label("It ran"))
    await page.keyboard.press("ArrowRight")
    await page.keyboard.press("Tab")
    await page.keyboard.type("No file")
    await record(store, "another", kind="timeout")
    await expect(page.get_by_role("article")).to_have_count(2)
    await page.keyboard.type(" was written.\n")
    await expect(page.get_by_role("heading", name="files__another")).to_be_focused()
    await expect(page.get_by_role("link", name="To decide")).to_have_text("To decide 1")
    finding = recorded(store, lost).finding
    assert (finding.ran, finding.note, finding.by) == (False, "No file was written.", "user")
    await client.call("files__progress", **DIES)
    assert world.ran() == ["progress"] * 2


async def test_a_double_click_forgets_one_finding_and_undo_puts_back_the_same(store, page):
    note = Finding(ran=False, note="From an earlier release.", recorded_at="2026-01-31T09:00:00.000Z")
    calls = [await record(store, tool, kind="timeout") for tool in ("older", "newer")]
    for call in calls:
        store.ledger.set_finding(recorded(store, call), note)
    await page.get_by_role("link", name="Checked").click()
    forget = page.get_by_role("button", name="Forget")
    await forget.first.hover()
    await page.mouse.down()
    await page.mouse.up()
    await expect(forget).to_have_count(1)
    await forget.hover()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await expect(page.get_by_role("status")).to_contain_text("files__newer is in doubt again")
    await page.get_by_role("button", name="Undo").click()
    await expect(forget).to_have_count(2)
    assert [recorded(store, call).finding for call in calls] == [note, note]
    await expect(page.get_by_role("article").first).to_contain_text("counts only once you record it again")


async def test_a_late_result_is_shown_and_cannot_be_changed(world, store, serve, page):
    client = await (await serve("stdio", {"files": server(tool_timeout_sec=0.2)})).connect(LEGACY)
    late = (await client.call("files__hold", until="go"))["_meta"]["trunkline/failure"]["callId"]
    await go(page, "Calls")
    await page.locator("summary").click()
    await expect(page.get_by_role("button", name="Record")).to_be_visible()
    world.release()
    await until(lambda: recorded(store, late).finding)
    await expect(page.get_by_role("figure", name="Late text")).to_contain_text("released")
    await expect(page.locator("details")).to_contain_text("The server's result came later")
    await expect(page.get_by_role("button", name="Record")).to_have_count(0)
