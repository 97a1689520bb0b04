"""`trunkline ui` in headless Chromium."""

import shutil

import pytest
from playwright.async_api import async_playwright, expect

from tests.support.mcp_clients import LEGACY
from tests.support.world import server, tool, until
from tests.trunkline.ui.pages import add_call, begin_call, repeat_last_call, running_ui
from trunkline.events import union as ev
from trunkline.store.journal import Heading
from trunkline.store.ledger import Ending, Query

HOSTILE = """"'></pre><img src=x onerror=alert(1)><script>alert(2)</script><a href=javascript:alert(3)>"""
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server"]
VIEWS = ["Servers", "Calls", "In doubt", "Roster", "Sessions"]
LEAST_CONTRAST = """() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const brightness = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const pixel = [...canvas.getImageData(0, 0, 1, 1).data];
    const [r, g, b] = pixel.map((it) => ((it / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const paint = (it) => it && (paint(it.parentElement), brightness(getComputedStyle(it).backgroundColor));
  const contrast = (it) => Math.abs(Math.log(paint(it) / brightness(getComputedStyle(it).color)));
  const texts = [...document.querySelectorAll("body *")].filter((it) => it.firstChild instanceof Text);
  return Math.exp(Math.min(...texts.filter((it) => it.checkVisibility()).map(contrast)));
}"""

expect.set_options(timeout=30_000)


@pytest.fixture
async def page(world):
    """Signed in. No script may fail, no dialog open, and no request go elsewhere or hold the token."""
    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium, as chromium on PATH."
    async with running_ui(world) as entrance, async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        tab = await browser.new_page()
        mishaps, requests = [], []
        tab.on("pageerror", lambda error: mishaps.append(error))
        tab.on("dialog", lambda dialog: mishaps.append(dialog))
        tab.on("console", lambda message: "Security Policy" in message.text and mishaps.append(message))
        tab.on("request", lambda request: requests.append(request.url))
        await tab.goto(entrance)
        address, token = entrance.split("#token=")
        assert (token in tab.url, await tab.context.cookies()) == (False, [])
        yield tab
        await browser.close()
    assert mishaps == []
    assert [it for it in requests if not it.startswith(address) or token in it.partition("#")[0]] == []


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


async def test_hostile_text_stays_text_and_legible_in_light_dark_and_narrow(store, page):
    add_call(store, HOSTILE, {HOSTILE: HOSTILE}, server=HOSTILE, text=f"{HOSTILE}\u202e")
    add_call(store, f"lost{HOSTILE}", detail=HOSTILE)
    store.roster_changes.add(HOSTILE, {HOSTILE: {}}, {HOSTILE: {"description": HOSTILE}})
    store.shelf.create(Heading(HOSTILE, HOSTILE, HOSTILE, HOSTILE), [ev.TextEnd(content=HOSTILE)]).close()
    await page.set_viewport_size({"width": 340, "height": 700})
    await page.reload()
    main, grounds = page.get_by_role("main"), set()

    async def check():
        await expect(main).to_contain_text(HOSTILE)
        assert await main.locator("img, script, a:not([href^='#/'])").count() == 0
        assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        for scheme in ("light", "dark"):
            await page.emulate_media(color_scheme=scheme)
            assert await page.evaluate(LEAST_CONTRAST) >= 4.5
            grounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"))

    for view in VIEWS:
        await go(page, view)
        if view == "Calls":
            await main.locator("summary").nth(1).click()
            await expect(main).to_contain_text(f"{HOSTILE}\\u202e")
        await check()
    await main.get_by_role("link").click()
    await expect(main.locator(".agent p")).to_have_text(HOSTILE)
    await check()
    assert len(grounds) == 2


async def test_100_000_calls_by_keyboard_as_more_arrive(world, store, page):
    add_call(store, "needle", {"found": "at last"})
    add_call(store, "hay")
    repeat_last_call(world, 99_998)
    await page.reload()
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
    store.ledger.end(slow, Ending("ok", {"answer": "worth the wait"}))
    await expect(page.get_by_text("worth the wait")).to_be_visible()
    await expect(rows.first).to_be_focused()
    await page.keyboard.press("Enter")
    await expect(rows.first).to_contain_text("held_back")

    await page.get_by_role("link", name="Older").press("Enter")
    await expect(page.get_by_role("link", name="Newest")).to_be_visible()
    await tab_to(page, page.get_by_role("textbox", name="Tool"))
    await page.keyboard.type("needle\n")
    await expect(rows).to_contain_text(["at last"])
    await expect(page.get_by_role("textbox", name="Tool")).to_be_focused()


async def test_a_lost_call_a_finding_a_restart_and_a_new_tool(world, store, serve, page):
    client = await (await serve("stdio", {"files": server("--tools", "tools.json")})).connect(LEGACY)
    await client.call("files__die")
    await go(page, "In doubt")
    await expect(page.get_by_role("article")).to_contain_text("disk full")
    await tab_to(page, page.get_by_label("It ran"))
    await page.keyboard.press("ArrowRight")
    await page.keyboard.press("Tab")
    await page.keyboard.type("No file")
    add_call(store, "another", kind="timeout")
    await expect(page.get_by_role("article")).to_have_count(2)
    await page.keyboard.type(" was written.\n")
    await expect(page.get_by_role("heading", name="files__another")).to_be_focused()
    await expect(page.get_by_role("link", name="In doubt")).to_have_text("In doubt 1")
    finding = next(store.ledger.calls(Query(tool="die"))).finding
    assert (finding.ran, finding.note) == (False, "No file was written.")

    await client.call("files__retool", tools=[tool("fresh")])
    await go(page, "Roster")
    await expect(page.locator("summary", has_text="files__fresh")).to_contain_text("added")

    await go(page, "Servers")
    await expect(page.get_by_role("row", name="Restart files")).to_contain_text("ready")
    starts = len(world.server_log("start"))
    await tab_to(page, page.get_by_role("button", name="Restart files"))
    await page.keyboard.press("Enter")
    await until(lambda: len(world.server_log("start")) > starts)
    await expect(page.get_by_role("status")).to_contain_text("files")
    await expect(page.get_by_role("button", name="Restart files")).to_be_focused()


async def test_signing_in_and_losing_the_server(world, page):
    token = "100% sécret"
    async with running_ui(world, TRUNKLINE_OPERATOR_TOKEN=token) as line:
        other = await page.context.browser.new_page()
        await other.goto(line.split()[0])
        await other.keyboard.type("wrong\n")
        await expect(other.get_by_text("not accepted")).to_be_visible()
        await other.keyboard.type(f"{token}\n")
        await expect(other.get_by_text("No gateway is running")).to_be_visible()
    await expect(other.get_by_role("alert")).to_contain_text("does not answer")
    await expect(other.get_by_role("button", name="Resume updates")).to_be_visible()
