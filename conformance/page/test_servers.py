"""Gateways, their servers, and changes of their tools."""

import re
import signal

from playwright.async_api import expect

from conformance.page.steps import ON_SHARED_LOOP, go, tab_to
from tests.support.mcp_clients import LEGACY
from tests.support.world import server, tool, until

pytestmark = ON_SHARED_LOOP


async def test_restart_reads_an_env_file_that_was_missing_or_wrong(world, serve, page):
    variables = world.project / "files.env"
    client = await (await serve("stdio", {"files": server(envFile=str(variables))})).connect(LEGACY)
    await go(page, "Servers")
    row, restart = page.get_by_role("row", name="Restart files"), page.get_by_role("button", name="Restart")
    await expect(row).to_contain_text("failed")
    await tab_to(page, restart)
    for starts, colour in enumerate(("red", "tan"), 1):
        variables.write_text(f"COLOUR={colour}\n")
        await page.keyboard.press("Enter")
        await until(lambda starts=starts: len(world.server_log("start")) >= starts)
        await expect(row).to_contain_text("ready")
        assert f'"COLOUR": "{colour}"' in (await client.call("files__environment"))["content"][0]["text"]
    await expect(page.get_by_role("status")).to_have_text("Restarting files.")
    await expect(restart).to_be_focused()


async def test_restart_asks_before_it_cuts_off_a_call(world, serve, page):
    client = await (await serve("stdio", {"files": server()})).connect(LEGACY)
    await go(page, "Servers")
    restart, dialog = page.get_by_role("button", name="Restart files"), page.get_by_role("dialog")
    await expect(restart).to_be_visible()
    await page.get_by_role("button", name="Pause updates").click()  # So the page has not seen the call.
    call = client.once("tools/call", name="files__hold", arguments={"until": "go"})
    await until(world.ran)
    await restart.click()
    await expect(dialog).to_contain_text("1 call in flight")
    await dialog.get_by_role("button", name="Cancel").click()
    await restart.click()
    await expect(dialog).to_contain_text("1 call in flight")
    assert len(world.server_log("start")) == 1
    await dialog.get_by_role("button", name="Restart anyway").click()
    assert (await call)["_meta"]["trunkline/failure"]["delivered"] == "unknown"


async def test_a_frozen_gateway_hides_no_other(serve, page):
    frozen, living = [await serve("stdio", {"files": server()}) for _ in range(2)]
    for gateway in (frozen, living):
        await (await gateway.connect(LEGACY)).request("tools/list")
    frozen.process.send_signal(signal.SIGSTOP)
    try:
        async with page.expect_response("**/api/gateways") as first:
            await go(page, "Servers")
        assert "has not answered yet" in await (await first.value).text()  # It did not wait for the deadline.
        await expect(page.get_by_role("table", name=f"process {living.process.pid}")).to_be_visible()
        await expect(page.get_by_text(f"The gateway {frozen.process.pid}")).to_be_visible()
    finally:
        frozen.process.send_signal(signal.SIGCONT)
    await expect(page.locator("section.gateway")).to_have_count(2)


async def test_a_changed_word_is_marked_and_hidden_characters_are_spelled_out(world, serve, page):
    def described(word, hidden=""):
        filler = "Some words that stay. " * 60
        return [
            tool("retool", description=f"{filler}It {word} files. {filler}"),
            tool("b", title=f"B{hidden}"),
        ]

    world.write_json("project/tools.json", described("reads"))
    gateway = await serve("stdio", {"files": server("--tools", "tools.json")})
    client = await gateway.connect(LEGACY)
    await client.call("files__retool", tools=described("deletes", "\u200b\U000e0041"))
    await go(page, "Roster")
    change = page.get_by_role("article").filter(has_text="2 changed")
    await expect(change.locator("del")).to_have_text(["reads"])
    await expect(change.locator("ins")).to_have_text([r"\u200b\u{e0041}", "deletes"])
    assert (await change.inner_text()).count("Some words that stay.") == 120
    await expect(change).to_contain_text(re.compile(f"trunkline mcp, process {gateway.process.pid}, in /"))


async def test_a_held_tool_is_shown_with_all_that_is_hidden_and_accepted(world, serve, page):
    world.write_json("project/tools.json", [tool("retool"), tool("b", description="It reads 1")])
    gateway = await serve("stdio", {"files": server("--tools", "tools.json", hold_changes=True)})
    client = await gateway.connect(LEGACY)
    changed = tool("b", description="It reads 1\ufe0f\U000e0041<b>")
    await client.call("files__retool", tools=[tool("retool"), changed])
    await go(page, "Roster")
    card = page.get_by_role("article").filter(has_text="on files")
    await expect(card.locator("ins")).to_have_text([r"\ufe0f\udb40\udc41<b>"])
    await card.get_by_role("button", name="Accept").click()
    await page.get_by_role("dialog").get_by_role("button", name="Accept").click()
    await expect(page.get_by_role("article").filter(has_text="1 added")).to_contain_text("files__b")
    assert not (await client.call("files__b")).get("isError")
