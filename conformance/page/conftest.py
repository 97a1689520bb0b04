"""`trunkline ui` in headless Chromium. The tests share one browser, and so one event loop."""

import contextlib
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support import fixtures
from tests.trunkline.ui.pages import running_ui
from trunkline.config.model import Retention
from trunkline.store.store import Store

OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--no-proxy-server"]

expect.set_options(timeout=30_000)
on_shared_loop = pytest_asyncio.fixture(loop_scope="session")


@pytest.fixture
def world(world):
    world.is_cold = False
    return world


@on_shared_loop
async def serve(world):
    async with contextlib.asynccontextmanager(fixtures.serve.__wrapped__)(world) as start:
        yield start


@on_shared_loop
async def launch(world):
    async with contextlib.asynccontextmanager(fixtures.launch.__wrapped__)(world) as start:
        yield start


@on_shared_loop
async def store(world, either_store):
    opened = Store(world.state, Retention(), either_store)
    yield opened
    await opened.ledger.settle()
    opened.close()


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    chromium = shutil.which("chromium")
    assert chromium, "Install Chromium, as chromium on PATH."
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        await browser.close()


@on_shared_loop
async def tab(browser, either_store):
    """No script may fail, and no dialog of the browser's open."""
    tab, mishaps = await browser.new_page(), []
    tab.on("pageerror", lambda error: mishaps.append(error))
    tab.on("dialog", lambda dialog: mishaps.append(dialog))
    tab.on("console", lambda message: "Security Policy" in message.text and mishaps.append(message))
    yield tab
    await tab.close()
    assert mishaps == []


@on_shared_loop
async def page(world, store, tab):
    """Signed in. No request may go elsewhere, or hold the token."""
    requests = []
    tab.on("request", lambda request: requests.append(request.url))
    async with running_ui(world) as entrance:
        await tab.goto(entrance)
        address, token = entrance.split("#token=")
        assert (token in tab.url, await tab.context.cookies()) == (False, [])
        yield tab
        await tab.close()
    assert [it for it in requests if not it.startswith(address) or token in it.partition("#")[0]] == []
