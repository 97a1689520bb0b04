"""Published MCP Apps in a host on the official SDK, in Chromium: directly, wrapped and merged."""

import asyncio
import contextlib
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.async_api import expect

from conformance.page.steps import ON_SHARED_LOOP

pytestmark = ON_SHARED_LOOP

MODULES = Path(__file__).parents[1] / "node_modules"
CLOCK, MONITOR = (
    [str(MODULES / f"@modelcontextprotocol/server-{name}/dist/index.js"), "--stdio"]
    for name in ("basic-vanillajs", "system-monitor")
)


@pytest.fixture(scope="module")
def host_script():
    command = [MODULES / ".bin/esbuild", "--bundle", Path(__file__).with_name("app_host.mjs")]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@contextlib.asynccontextmanager
async def host_of(process, browser, script):
    tab = await browser.new_page()

    async def carry_answers():
        while line := await process.stdout.readline():
            await tab.evaluate("line => fromServer(line)", line.decode())

    carrying = asyncio.create_task(carry_answers())
    try:
        await tab.expose_function("toServer", lambda line: process.stdin.write(line.encode() + b"\n"))
        await tab.add_script_tag(content=script)
        yield tab
    finally:
        carrying.cancel()
        await tab.close()
        process.stdin.close()
        await process.wait()


async def show(tab, tool):
    result = await tab.evaluate("name => show(name)", tool)
    return tab.frame_locator(f"[name={tool}]"), result


async def use_clock(tab, tool):
    app, result = await show(tab, tool)
    await expect(app.locator("#server-time")).to_have_text(result["time"])
    await app.get_by_role("button", name="Get Server Time").click()
    await expect(app.locator("#server-time")).not_to_have_text(result["time"])
    await expect(app.locator("#server-time")).to_have_text(re.compile(r"^\d{4}-.*Z$"))


@pytest.mark.parametrize("is_wrapped", [False, True], ids=["direct", "wrapped"])
async def test_an_app_renders_and_its_button_works(world, browser, host_script, is_wrapped):
    node = shutil.which("node")
    process = await (
        world.spawn("wrap", "--name", "clock", "--", node, *CLOCK)
        if is_wrapped
        else world.spawn(*CLOCK, program=node)
    )
    async with host_of(process, browser, host_script) as tab:
        assert await tab.evaluate("connect()") == ["get-time"]
        await use_clock(tab, "get-time")
    assert [it["tool"] for it in world.listed("calls")] == ["get-time"] * 2 * is_wrapped


async def test_two_apps_work_side_by_side_while_tools_are_deferred_and_results_cut(
    world, browser, host_script
):
    servers = {"clock": {"command": "node", "args": CLOCK}, "monitor": {"command": "node", "args": MONITOR}}
    settings = {"disclosure": "always", "results": {"max_chars": 100}, "limits": {"server_wait_sec": 60}}
    config = world.config({"mcpServers": servers, **settings})
    async with host_of(await world.spawn("mcp", *config), browser, host_script) as tab:
        for_model = await tab.evaluate("connect()")
        assert "search_tools" in for_model
        assert [it for it in for_model if "-" in it] == ["clock__get-time", "monitor__get-system-info"]
        await use_clock(tab, "clock__get-time")
        monitor, result = await show(tab, "monitor__get-system-info")
        await expect(monitor.locator("#info-hostname")).to_have_text(result["hostname"])
        await expect(monitor.locator("#memory-percent")).to_have_text(re.compile(r"^\d+%$"))
        await tab.screenshot(path=world.root / "apps.png")
    ran = {(it["server"], it["tool"]) for it in world.listed("calls")}
    assert ran == {("clock", "get-time"), ("monitor", "get-system-info"), ("monitor", "poll-system-stats")}
