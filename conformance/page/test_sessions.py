"""A session's thread."""

import pytest
from playwright.async_api import expect

from conformance.page.steps import DIES, ON_SHARED_LOOP, go
from tests.support.editor import Failed
from tests.support.world import ALLOW_ALL, builtin, editors_server, mcp
from trunkline.events import union as ev
from trunkline.store.journal import Heading

pytestmark = ON_SHARED_LOOP


async def open_session(page):
    await go(page, "Sessions")
    await page.get_by_role("main").get_by_role("link").click()


async def test_a_cut_off_command_may_have_run_and_a_finding_links_both_ways(world, launch, page):
    command = {"type": "tool_start", "toolCallId": "1", "toolName": "shell", "args": {"cmd": "make deploy"}}
    script = {"go": [mcp("files__progress", **DIES), {"raw": [command]}, {"exit": 1}]}
    thread = await (await launch(*world.events_engine(script), *world.config(ALLOW_ALL))).open(
        editors_server()
    )
    with pytest.raises(Failed, match="exited"):
        await thread.prompt("go")
    await open_session(page)
    await expect(page.locator("summary .badge")).to_have_text(["may have run"] * 2)
    await page.locator("summary").first.click()
    await page.get_by_role("link", name="Its record in the ledger").click()
    await page.get_by_label("It did not run").check()
    await page.get_by_label("Note").fill("No charge was made.")
    await page.get_by_role("button", name="Record").click()
    await expect(page.get_by_role("status")).to_contain_text("Recorded")
    await page.get_by_role("link", name=thread.id[:8]).click()
    await expect(page.locator("summary .badge")).to_have_text(["found: did not run", "may have run"])
    await expect(page.locator("details").first.get_by_text("No charge was made.")).to_be_visible()


async def test_an_edit_has_its_true_line_and_an_overwrite_says_so(world, launch, page):
    (world.project / "a.txt").write_text("one\ntwo\nthree\n")
    (world.project / "b.txt").write_text("old\n")
    steps = [
        builtin("edit", path="a.txt", old_string="two", new_string="deux", start_line=1),
        builtin("write", path="b.txt", content="new\n"),
        builtin("write", path="c.txt", content="new\n"),
        {"text": "Done."},
    ]
    thread = await (await launch(*world.simulator({"go": steps}))).open()
    thread.editor.answer_with = "allow_once"
    await thread.prompt("go")
    await open_session(page)
    edits = page.locator("figure:has(.diff)")
    titles = zip(("Edited", "Overwrote", "Created"), "abc", strict=True)
    await expect(edits).to_contain_text([f"{verb} {world.project}/{name}.txt" for verb, name in titles])
    await expect(edits.first.locator(".diff > *")).to_have_text(["2 -two", "2 +deux"])


async def test_all_of_a_long_block_can_be_read_even_far_back(store, page):
    texts = ["Hello ❤️‍🔥 می‌خواهم", "word " * 5000 + "The end.", *map(str, range(250))]
    store.sessions.create(
        Heading("s", "events", "/", "Title"), [ev.TextEnd(content=it) for it in texts]
    ).close()
    await open_session(page)
    await page.get_by_role("link", name="Older").click()
    await expect(page.locator(".agent p").first).to_have_text(texts[0])  # Its joiners are not spelled out.
    await page.get_by_role("link", name="Show all of it").click()
    await expect(page.get_by_text("The end.")).to_be_in_viewport()
