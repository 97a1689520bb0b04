"""What every view has: text that stays text, signing in, and updates."""

import asyncio

from playwright.async_api import expect

from conformance.page.steps import ON_SHARED_LOOP, ONLY_SQLITE, go, record
from tests.support.postgres import free_port
from tests.support.world import until
from tests.trunkline.ui.pages import add_call, running_ui
from trunkline.events import union as ev
from trunkline.store.journal import Heading

pytestmark = ON_SHARED_LOOP
HOSTILE = """"'></pre><img src=x onerror=alert(1)><script>alert(2)</script><a href=javascript:alert(3)>"""
VIEWS = ["Servers", "Calls", "To decide", "Roster", "Sessions"]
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


@ONLY_SQLITE
async def test_hostile_text_stays_text_and_legible_in_light_dark_and_narrow(store, page):
    add_call(store, HOSTILE, {HOSTILE: HOSTILE}, server=HOSTILE, text=f"{HOSTILE}\u202e")
    add_call(store, f"lost{HOSTILE}", detail=HOSTILE)
    store.roster_changes.add(HOSTILE, {HOSTILE: {}}, {HOSTILE: {"description": HOSTILE}})
    store.sessions.create(Heading(HOSTILE, HOSTILE, HOSTILE, HOSTILE), [ev.TextEnd(content=HOSTILE)]).close()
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


async def test_updates_resume_when_the_server_is_back_and_not_for_another_program(world, store, tab):
    port, token, heard = free_port(), {"TRUNKLINE_OPERATOR_TOKEN": "100% sécret"}, []

    async def another_program(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 64\r\nconnection: close\r\n\r\n" + b"0" * 64)
        writer.close()

    async with running_ui(world, port=port, **token) as line:
        await tab.goto(line.split()[0])
        await tab.keyboard.type("wrong\n")
        await expect(tab.get_by_text("not accepted")).to_be_visible()
        await tab.keyboard.type(f"{token['TRUNKLINE_OPERATOR_TOKEN']}\n")
        await expect(tab.get_by_text("Nothing is left")).to_be_visible()
    await expect(tab.get_by_role("alert")).to_contain_text("does not answer")
    async with await asyncio.start_server(another_program, "127.0.0.1", port):
        await until(lambda: len(heard) >= 2)
    assert [it for it in heard if b"authorization" in it.lower()] == []

    await record(store, "first", kind="timeout")
    async with running_ui(world, port=port, **token):
        await expect(tab.get_by_role("article")).to_have_count(1)
        await expect(tab.get_by_role("alert")).to_have_text("")

    async with running_ui(world, port=port) as entrance:  # With a random token.
        await expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
        await tab.goto(entrance)
        await expect(tab.get_by_role("article")).to_have_count(1)
        await record(store, "second", kind="timeout")
        await expect(tab.get_by_role("article")).to_have_count(2)
