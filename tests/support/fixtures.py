"""The fixtures that `tests/` and `conformance/` share."""

import json

import pytest

from tests.support.editor import Editor
from tests.support.events_client import EventsClient
from tests.support.mcp_clients import Gateway
from tests.support.memory_gateway import MemoryEditor, as_the_gateways_process
from tests.support.model import ScriptedModel
from tests.support.postgres import Postgres
from tests.support.world import World, full
from trunkline.config.model import Retention
from trunkline.store.store import Store

# Symphony's defaults call hosted services, and make an extra model call after each run.
OFFLINE_SYMPHONY = {
    "learning": {"enabled": False, "max_lessons": 200},
    "tools": {"web_search": {"enabled": False}},
    "langfuse": {"enabled": False},
    "updates": {"enabled": False},
}


@pytest.fixture
def world(tmp_path, request):
    return World(tmp_path.resolve(), is_cold=bool(request.node.get_closest_marker("full")))


@pytest.fixture
async def launch(world):
    """Starts `trunkline acp` with these flags, and greets it."""
    editors = []

    async def start(*flags, capabilities=None, greet=True, record=True):
        editors.append(editor := await Editor.start(world, *flags, record=record))
        if greet:
            await editor.request("initialize", protocolVersion=1, clientCapabilities=capabilities or {})
        return editor

    yield start
    for editor in editors:
        await editor.close()


@pytest.fixture
async def in_memory(world, monkeypatch):
    """Like `launch`, but starts no process. It takes the engine's script and the config."""
    editors = []

    async def start(script, settings=None, *, capabilities=None, greet=True):
        editors.append(editor := await MemoryEditor.start(world, script, settings or {}))
        if greet:
            await editor.request("initialize", protocolVersion=1, clientCapabilities=capabilities or {})
        return editor

    with as_the_gateways_process(world, monkeypatch):
        yield start
        for editor in editors:
            await editor.close()


@pytest.fixture
async def converse(world):
    """Starts `trunkline events` with these flags."""
    clients = []

    async def start(*flags):
        clients.append(await EventsClient.start(world, *flags))
        return clients[-1]

    yield start
    for client in clients:
        await client.close()


@pytest.fixture
def model(world):
    """Points Symphony at a scripted model."""
    (world.home / ".symphony").mkdir()
    (world.home / ".symphony/config.json").write_text(json.dumps(OFFLINE_SYMPHONY))
    with ScriptedModel() as scripted:
        world.env["LOCAL_BASE_URL"] = scripted.url
        yield scripted


@pytest.fixture
async def serve(world):
    """Starts `trunkline mcp` on a transport, with these servers, flags and settings."""
    gateways = []

    async def start(transport, servers, *flags, **settings):
        gateways.append(await Gateway.start(world, transport, servers, *flags, **settings))
        return gateways[-1]

    yield start
    for gateway in gateways:
        await gateway.close()


@pytest.fixture
def store(world):
    """The store that the test's gateways use."""
    opened = Store(world.state, Retention())
    yield opened
    opened.close()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", full("postgres")])
def either_store(request, world):
    """Runs a test on each database. Gives the URL, which the user's own config then names, or None."""
    if request.param == "sqlite":
        return None
    url = request.getfixturevalue("postgres").new_database()
    world.state.mkdir()
    (world.state / "config.json").write_text(json.dumps({"store": url}))
    return url
