"""Finding a call, reading all of it, and coming back to it."""

from playwright.async_api import expect

from conformance.page.steps import DIES, ON_SHARED_LOOP, ONLY_SQLITE, go, record, recorded, tab_to
from tests.support.mcp_clients import LEGACY
from tests.support.world import server
from tests.trunkline.ui.pages import add_call, begin_call, repeat_last_call
from trunkline.store.ledger import Finding, StoredOutcome

pytestmark = ON_SHARED_LOOP
CUT_TEXTS = """() => [...document.querySelectorAll("main .name, main .words, main pre, main textarea")]
  .filter((it) => it.scrollWidth > it.clientWidth + 1).map((it) => it.textContent)"""


async def test_filters_find_every_failure_suggest_values_and_ignore_case(store, serve, page):
    client = await (await serve("stdio", {"files": server()})).connect(LEGACY)
    await client.call("files__echo")
    await client.call("files__progress", **DIES)
    await record(store, "Unsent", server="Docs", delivered="no", safe_to_retry=True)
    await go(page, "Calls")
    names = page.locator("summary .name")
    await page.get_by_label("Outcome").select_option("failed")
    await page.get_by_role("button", name="Filter").click()
    await expect(names).to_have_text(["Docs__Unsent", "files__progress"])

    tool = page.get_by_role("combobox", name="Tool")
    await expect(page.locator("#tools option")).to_have_count(3)
    suggested = await tool.evaluate("it => [...it.list.options].map(each => each.value)")
    assert suggested == ["Docs__Unsent", "files__echo", "files__progress"]
    await page.get_by_role("combobox", name="Server").fill(" docs ")
    await tool.fill("UN SENT")
    await tool.press("Enter")
    await expect(names).to_have_text(["Docs__Unsent"])
    await page.go_back()
    await expect(names).to_have_count(2)
    await expect(tool).to_have_value("")


async def test_long_arguments_notes_names_and_tracebacks_can_be_read(store, page):
    name, note, traceback = "long_" * 40, "I looked. " * 190 + "\nThe end.", "Traceback:\n  line 1\nBoom"
    call = await record(store, name, {"sql": f"{'x' * 900}\nLAST LINE"}, detail=traceback)
    store.ledger.set_finding(
        recorded(store, call), Finding(ran=True, note=note, recorded_at="2026", by="user")
    )

    async def check(shown):
        await expect(shown).to_contain_text("The end.")
        text = await shown.inner_text()
        assert [it for it in (name, note, traceback, f"{'x' * 900}\nLAST LINE") if it not in text] == []
        assert await page.evaluate(CUT_TEXTS) == []

    await page.get_by_role("link", name="Checked").click()
    await check(page.get_by_role("article"))
    await go(page, "Calls")
    await page.locator("summary").click()
    await check(page.locator("details"))


async def test_back_returns_to_the_same_place(store, page):
    for number in range(50):
        await record(store, f"tool{number}", **({"kind": "timeout"} if number == 4 else {}))
    await go(page, "Calls")
    row = page.locator("details").nth(45)
    await row.locator("summary").click()
    await row.get_by_label("It ran").check()
    await row.get_by_label("Note").fill("Half a")
    link = row.get_by_role("link", name="tool4", exact=True)
    await link.focus()
    scroll = await page.evaluate("scrollY")
    await page.keyboard.press("Enter")
    await expect(page.locator("details")).to_have_count(1)
    await record(store, "newer")
    await page.go_back()
    await expect(link).to_be_focused()
    assert await page.evaluate("scrollY") == scroll > 500
    await expect(row.get_by_label("Note")).to_have_value("Half a")
    await row.get_by_role("button", name="Record").click()
    await expect(row.locator("summary")).to_contain_text("found: ran")


@ONLY_SQLITE
async def test_100_000_calls_by_keyboard_as_more_arrive(world, store, page):
    add_call(store, "needle", {"found": "at last"})
    add_call(store, "hay")
    repeat_last_call(world, 99_998)
    await go(page, "Servers")
    await expect(page.get_by_role("img", name="files: 100,000 calls")).to_be_visible()
    await go(page, "Calls")
    rows = page.locator("summary")
    await expect(rows).to_have_count(50)
    await tab_to(page, rows.first)
    focused = await rows.first.element_handle()
    repeat_last_call(world, 60)  # They push the focused call off the page.
    slow = begin_call(store, "slow")
    await expect(rows.first).to_contain_text("running")
    assert await focused.evaluate("it => it === document.activeElement")

    await page.keyboard.press("Enter")
    await expect(page.get_by_role("link", name="call_99998")).to_be_visible()
    await page.keyboard.press("Enter")
    await expect(rows.first).to_contain_text("running")

    await rows.first.press("Enter")
    await expect(page.get_by_text(slow.id)).to_be_visible()
    add_call(store, "held_back")
    store.ledger.end(slow, StoredOutcome("ok", {"answer": "worth the wait"}))
    await expect(page.get_by_text("worth the wait")).to_be_visible()
    await expect(rows.first).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(rows.first).to_contain_text("held_back")

    await page.get_by_role("link", name="Older").press("Enter")
    await expect(page.get_by_role("link", name="Newest")).to_be_visible()
    await tab_to(page, page.get_by_role("combobox", name="Tool"))
    await page.keyboard.type("needle\n")
    await expect(rows).to_contain_text(["at last"])
    await expect(page.get_by_role("combobox", name="Tool")).to_be_focused()
