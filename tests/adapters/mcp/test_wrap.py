"""`trunkline wrap`, from a host's side of the pipe."""

import asyncio
import json
import sys
from itertools import count

import pytest

from tests.support import mirror_server
from tests.support.mcp_clients import LEGACY, MODERN, PREFIX, asking_server, said
from tests.support.world import TRUNKLINE, until

pytestmark = pytest.mark.full

MIRROR = [sys.executable, "-IS", mirror_server.__file__]
HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {"roots": {}, "tasks": {"list": {}}, "host/own": {}},
    "clientInfo": {"name": "host", "version": "9"},
}
FAILURE = "trunkline/failure"


class Host:
    """It checks nothing, so that what no SDK would take can pass."""

    def __init__(self, process):
        self.process = process
        self.unasked = []
        self._ids = count(1)

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    async def read(self):
        async with asyncio.timeout(60):
            return json.loads(await self.process.stdout.readline())

    async def ask(self, method, **params):
        self.send(id=(request_id := next(self._ids)), method=method, params=params)
        while "method" in (message := await self.read()):
            self.unasked.append(message)
        assert message["id"] == request_id
        return message.get("result", message.get("error"))

    async def greet(self):
        self.greeting = await self.ask("initialize", **HELLO)
        self.send(method="notifications/initialized")
        return self

    def call(self, name="do", key=None, **arguments):
        meta = {"_meta": {"trunkline/idempotencyKey": key}} if key else {}
        return self.ask("tools/call", name=name, arguments=arguments, **meta)

    async def heard(self):
        """What the server has heard, but for listings."""
        heard = (await self.ask("mirror/heard"))["heard"][:-1]
        return [it for it in heard if it.get("method") != "tools/list"]

    async def names(self):
        pages = [await self.ask("tools/list", cursor=str(place)) for place in range(3)]
        return [tool.get("name") for page in pages for tool in page["tools"]]


@pytest.fixture
async def wrap(world):
    processes = []

    patient = world.config(
        {"limits": {"server_wait_sec": 60}}, "patient.json"
    )  # So nothing comes from memory.

    async def start(command=MIRROR, **options):
        processes.append(await world.spawn("wrap", "--name", "shop", *patient, "--", *command, **options))
        return Host(processes[-1])

    yield start
    for process in processes:
        process.stdin.close()
        await process.wait()
    assert "Traceback" not in stderr_of(world)


def stderr_of(world):
    return (world.root / "stderr.log").read_text()


def configure(world, settings):
    world.state.mkdir(exist_ok=True)
    (world.state / "config.json").write_text(settings if isinstance(settings, str) else json.dumps(settings))


async def test_the_server_answers_for_itself(world, wrap):
    configure(world, {"disclosure": "always", "results": {"max_chars": 10}, "max_name_length": 16})
    host = await wrap()
    assert await host.ask("server/discover") == {"code": -32601, "message": "Never heard of it"}
    assert (await host.greet()).greeting == {"protocolVersion": "2025-06-18", **mirror_server.GREETING}
    for place, tools in enumerate(mirror_server.PAGES):
        more = {"nextCursor": str(place + 1)} if place < 2 else {}
        page = await host.ask("tools/list", cursor=str(place))
        assert page == {"tools": tools, "_meta": {"shop/page": place}, **more}
    link = {"type": "resource_link", "uri": "trunkline://other/x", "name": "x" * 50_000}
    result = {"content": [link], "structuredContent": [1], "resultType": "own", "_meta": {"shop/cost": 3}}
    error = {"code": -32002, "message": "No", "data": [1]}
    for name in (names := ["z.do it", "x" * 200, "search_tools", "unlisted"]):
        assert await host.call(name, answer={"result": result}) == result
    assert await host.call(answer={"error": error}) == error
    assert await host.ask("tasks/get", answer={"error": error}) == error
    assert [(it["server"], it["tool"]) for it in world.listed("calls")] == [
        ("shop", it) for it in [*names, "do"]
    ]
    assert host.unasked == []
    assert stderr_of(world).count("mirror is up") == 1  # The refused probe cost no second start.


async def test_a_name_that_no_database_takes_costs_neither_its_call_nor_a_later_one(world, wrap):
    configure(world, {"rules": [{"tool": "shop__denied*", "action": "deny"}]})
    host = await (await wrap()).greet()
    done = {"content": []}
    assert (await host.call("denied \ud83d"))["isError"]
    for name in ("half \ud83d", "nul \0", "do"):
        assert await host.call(name, answer={"result": done}) == done
    names = [it["name"] for it in world.listed("calls")]
    assert names == ["denied \\ud83d", "half \\ud83d", "nul \\x00", "do"]


async def test_what_we_do_not_know_passes_both_ways(world, wrap):
    host = await (await wrap()).greet()
    news = {"jsonrpc": "2.0", "method": "shop/news", "params": {"a": 1}}
    changed = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed", "params": {}}
    question = {"id": "q", "method": "shop/question", "params": {"b": 2}}
    await host.call(send=[news, changed, question])
    assert host.unasked == [news, changed, {"jsonrpc": "2.0", **question, "id": host.unasked[-1]["id"]}]
    host.send(id=host.unasked[-1]["id"], result={"c": 3})  # The question has outlasted the call.
    host.send(method="host/news", params={"d": 4})
    host.send(method="tools/call", params={"name": "without an id"})
    hello, initialized, _, answer, told = await host.heard()
    assert (hello["params"], initialized["method"]) == (HELLO, "notifications/initialized")
    assert answer == {"jsonrpc": "2.0", "id": "q", "result": {"c": 3}}
    assert told == {"jsonrpc": "2.0", "method": "host/news", "params": {"d": 4}}


async def test_the_server_has_the_wraps_environment_and_folder_and_no_secret_is_stored(world, wrap):
    secrets = {"env": "hunter2-in-the-env", "argument": "hunter2-as-an-argument"}
    configure(world, {"mcpServers": {"shop": {"command": "other", "env": {"MINE": "no"}, "cwd": "/"}}})
    env = {"SHOP_TOKEN": secrets["env"], "ODD": "${HOME} ~"}
    host = await (await wrap([*MIRROR, "--api-key", secrets["argument"]], env=env)).greet()
    seen = await host.ask("mirror/heard")
    seen["env"].pop("LC_CTYPE", None)  # The server's own Python adds it.
    assert (seen["env"], seen["cwd"]) == (world.env | env, str(world.project))
    result = {"content": [{"type": "text", "text": " ".join(secrets.values())}]}
    assert await host.call(key="k", answer={"result": result}) == result
    assert "hunter2" not in world.cli("status", "--json").stdout
    assert len(world.listed("calls")) == 1
    assert not [it for it in world.state.rglob("*") if it.is_file() and b"hunter2" in it.read_bytes()]


async def test_after_a_crash_there_is_a_verdict_the_repeat_is_held_and_the_server_is_as_it_was(world, wrap):
    host = await (await wrap()).greet()
    await host.ask("logging/setLevel", level="error")
    for method, uri in [("subscribe", "a://1"), ("subscribe", "a://2"), ("unsubscribe", "a://1")]:
        await host.ask(f"resources/{method}", uri=uri)
    crash = {"exit": 3, "send": [{"id": 1, "method": "roots/list"}]}
    failure = (await host.call(**crash))["_meta"][FAILURE]
    assert (failure["server"], failure["tool"], failure["delivered"]) == ("shop", "do", "unknown")
    assert "trunkline/held" in (await host.call(**crash))["_meta"]
    assert [(it["method"], it["params"]) for it in await host.heard()] == [
        ("initialize", HELLO),
        ("notifications/initialized", {}),
        ("logging/setLevel", {"level": "error"}),
        ("resources/subscribe", {"uri": "a://2"}),
    ]
    question, withdrawal = host.unasked
    assert (withdrawal["method"], withdrawal["params"]) == (
        "notifications/cancelled",
        {"requestId": question["id"]},
    )
    assert world.ran() == ["do"]
    assert "shop" in world.cli("status").stdout


async def test_other_servers_of_the_same_name_share_no_doubt_and_no_key(world, wrap):
    first = await (await wrap()).greet()
    await first.call(key="k")
    await first.call(exit=3)
    (elsewhere := world.root / "elsewhere").mkdir()
    for host, is_same in [
        (wrap([*MIRROR, "other"]), False),
        (wrap(cwd=elsewhere), False),
        (wrap(env={"PGHOST": "staging"}), False),
        (wrap(env={"CLAUDE_CODE_SSE_PORT": "4711", "SHLVL": "7", "DB_PASSWORD": "a-renewed-secret"}), True),
    ]:
        host = await (await host).greet()
        assert ("trunkline/replay" in (await host.call(key="k")).get("_meta", {})) == is_same
        assert ("trunkline/held" in (await host.call(exit=3))["_meta"]) == is_same


@pytest.mark.parametrize("launch", [{}, {"disabled": True}, {"command": "x", "envFile": "absent.env"}])
async def test_rules_and_the_entrys_filters_hold_whatever_it_says_of_its_launch(world, wrap, launch):
    def deny(*tools):
        entry = launch | {"disabled_tools": list(tools), "prefix": "other"}
        configure(world, {"mcpServers": {"shop": entry}, "rules": [{"tool": "shop__x*", "action": "deny"}]})

    deny("z.*")
    host = await (await wrap()).greet()
    assert await host.names() == [None, "do", "search_tools"]
    for name in ("z.do it", "x" * 200, "x, unlisted"):
        assert "did not run" in (await host.call(name))["content"][0]["text"]
    deny("z.*", "do")
    assert (await host.read())["params"]["_meta"]["trunkline/roster"]["removed"] == ["do"]
    assert (await host.call())["isError"]
    assert world.ran() == []


@pytest.mark.parametrize(
    "settings",
    [
        '{"rules": [',
        {"rules": [{"tool": "shop__*", "action": "dney"}]},
        {"mcpServers": {"shop": {"disabled_tools": 3}}},
    ],
)
async def test_a_broken_config_stops_it(world, wrap, settings):
    configure(world, settings)
    assert await (await wrap()).process.wait() == 2
    assert "config.json" in stderr_of(world)
    assert "mirror is up" not in stderr_of(world)


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [(["sh", "-c", "echo no token >&2; exit 9"], 9, "no token"), (["absent-server"], 127, "was not found")],
)
async def test_a_server_that_cannot_start_fails_as_it_would_directly(world, wrap, command, status, words):
    host = await wrap(command)
    host.send(id=1, method="initialize", params=HELLO)
    assert (await host.process.stdout.read(), await host.process.wait()) == (b"", status)
    assert words in stderr_of(world)


@pytest.mark.parametrize("is_greeted", [True, False])
async def test_the_server_starts_once_before_the_host_has_spoken_and_ends_with_the_wrap(
    world, wrap, is_greeted
):
    log = world.project / "lives"
    host = await wrap(["sh", "-c", 'echo began >> lives; "$@"; echo ended >> lives', "sh", *MIRROR])
    await until(log.exists)
    if is_greeted:
        await host.greet()
        assert "content" in await host.call()
    host.process.stdin.close()
    assert await host.process.wait() == 0
    assert log.read_text().split() == ["began", "ended"]
    assert stderr_of(world).count("mirror is up") == 1


async def test_a_call_does_not_wait_for_ever_for_a_server_that_stays_down(world, wrap):
    configure(world, {"mcpServers": {"shop": {"startup_timeout_sec": 2}}})
    host = await (await wrap()).greet()
    await host.call()
    (world.project / "down").touch()
    await host.ask("mirror/stop", exit=3)
    failure = (await host.call())["_meta"][FAILURE]
    assert (failure["kind"], failure["delivered"]) == ("unavailable", "no")
    assert "the database is down" in failure["detail"]


async def test_a_modern_client_needs_no_handshake_and_its_listen_outlasts_a_restart(world, wrap):
    entry = asking_server("modern")
    host = await wrap([entry["command"], *entry["args"]])
    own = {"protocolVersion": MODERN, "clientInfo": HELLO["clientInfo"], "clientCapabilities": {"roots": {}}}
    meta = {PREFIX + key: value for key, value in own.items()} | {"shop/trace": 1}
    assert (
        said(await host.ask("tools/call", name="seen", _meta=meta))["params"]["_meta"].items() >= meta.items()
    )
    wanted = {"promptsListChanged": True, "resourcesListChanged": True}
    host.send(id="listen", method="subscriptions/listen", params={"notifications": wanted, "_meta": meta})
    assert (await host.read())["params"]["notifications"] == {"promptsListChanged": True}
    lost = await host.ask("tools/call", name="exit", _meta=meta)
    assert (lost["resultType"], lost["_meta"][FAILURE]["delivered"]) == ("complete", "unknown")
    await host.ask("prompts/list", _meta=meta)
    host.unasked.clear()
    await host.ask("tools/call", name="grow", _meta=meta)
    assert [(it["method"], it["params"]["_meta"]) for it in host.unasked] == [
        ("notifications/prompts/list_changed", {PREFIX + "subscriptionId": "listen"})
    ]


async def test_a_gateway_in_front_of_a_wrap_keeps_its_verdicts(world, serve):
    entry = {"command": TRUNKLINE, "args": ["wrap", "--name", "shop", "--", *MIRROR], "check_schemas": False}
    gateway = await serve("stdio", {"shop": entry | {"env": {"TRUNKLINE_HOME": str(world.root / "inner")}}})
    client = await gateway.connect(LEGACY)
    assert (await client.call("shop__search_tools", exit=3))["_meta"][FAILURE]["delivered"] == "unknown"
