"""Many calls to servers that fail at random, judged against the servers' own logs."""

import asyncio
import contextlib
import random
import sys
from collections import Counter

from tests.support.hubs import CallListener, one_hub, verdict
from tests.support.mcp_clients import LEGACY, Refused
from tests.support.remotes import SUPPORT, fault_server
from tests.support.world import until

WIDTH, SEED = 32, "1"
EXPECTED = ["answered", ("yes", True), ("yes", False), ("unknown", False), "restarts"]
EXPECTED += [f"{status} after a run" for status in (401, 403, 404, 429)]
MOST_EXTRA_CALLS = 5000
REPEATS = 5


def flaky_server():
    """A config entry for the stdio server that dies at random."""
    return {"command": sys.executable, "args": ["-IS", str(SUPPORT / "flaky_server.py"), SEED]}


@contextlib.asynccontextmanager
async def dying_server(world, fault_rate=1):
    """The HTTP fault server, which is started again whenever it dies."""

    async def revive():
        while True:
            await server.process.wait()
            await asyncio.sleep(0.05)  # Meanwhile, connections are refused.
            await asyncio.shield(server.start())

    async with fault_server(world.root / "server", SEED, fault_rate) as server:
        reviving = asyncio.create_task(revive())
        try:
            yield server
        finally:
            reviving.cancel()


async def fault_run(world, calls, proxy=contextlib.nullcontext, *, fault_rate=1, expected=()):
    """Makes `calls` calls, and more until each thing that is expected has happened. Returns their tally.

    `proxy` takes the server's origin, and yields the one to call. `fault_rate` multiplies each fault's odds.
    """
    outcomes, chance, expected = {}, random.Random(SEED), [*EXPECTED, *expected]

    async def work(hub, numbers):
        for n in numbers:
            caller = CallListener(hub, "work", n=n)
            if chance.random() < 0.03:
                patience = chance.random() * 0.05
                asyncio.get_running_loop().call_later(patience, caller.call.cancel, "no longer wanted")
            outcomes[n] = await caller

    async def call(hub, count):
        numbers = iter(range(len(outcomes), total := len(outcomes) + count))
        await asyncio.gather(*(work(hub, numbers) for _ in range(WIDTH)))
        assert len(outcomes) == total

    def missing():
        tally = _tally(outcomes, server)
        return [it for it in expected if not tally[it]]

    async with (
        dying_server(world, fault_rate) as server,
        proxy(server.url("")) as origin,
        one_hub(world, {"url": f"{origin}/mcp"}) as hub,
    ):
        await until(lambda: hub.roster.routes)
        await call(hub, calls)
        while missing() and len(outcomes) < calls + MOST_EXTRA_CALLS:
            await call(hub, 100)
    _judge(outcomes, server)
    assert missing() == []
    return _tally(outcomes, server)


def _said(outcome):
    return verdict(outcome)[1:] if outcome.failure else "answered"


def _tally(outcomes, server):
    runs, tally = set(server.runs()), Counter(map(_said, outcomes.values()))
    tally["restarts"] = (server.folder / "starts").stat().st_size - 1
    for n, outcome in outcomes.items():
        tally.update(f"resent after {failure.kind}" for failure in outcome.resent)
        if _said(outcome) == ("unknown", False) and n in runs:
            tally.update(
                f"{it} after a run" for it in (401, 403, 404, 429) if f"HTTP {it}" in outcome.failure.detail
            )
    return tally


def _judge(outcomes, server):
    runs, wrong = Counter(server.runs()), []
    read = {each["params"]["arguments"]["n"] for each in server.requests(method="tools/call")}
    for n, outcome in outcomes.items():
        is_true = {
            "answered": runs[n] >= 1 and outcome.result["content"][0]["text"] == str(n),
            ("no", True): n not in read,
            ("yes", True): n in read and runs[n] == 0,
            ("yes", False): runs[n] >= 1,
            ("unknown", False): True,
        }
        if not is_true[_said(outcome)]:
            wrong.append((n, outcome))
    twice = [n for n, count in runs.items() if count > 1]
    tally = dict(_tally(outcomes, server))
    print(tally, f"calls: {len(outcomes)}, wrong verdicts: {len(wrong)}, run twice: {len(twice)}")
    assert (wrong[:3], twice) == ([], [])


class _BlindHost:
    """A client that reads no verdict, and starts its gateway again when that has been killed."""

    def __init__(self, start_gateway):
        self.tally = Counter()
        self._start_gateway = start_gateway
        self._starting = asyncio.Lock()
        self._client = None

    async def attempt(self, tool, n, patience):
        """What came of one request."""
        async with self._starting:
            if not self._client:
                self._client = await (await self._start_gateway()).connect(LEGACY)
                await self._client.request("tools/list")
        client = self._client
        answer, request_id = client.once("tools/call", name=tool, arguments={"n": n}), client.last_id
        await asyncio.wait([answer], timeout=patience)
        if not answer.done():
            params = {"requestId": request_id, "reason": "Request timed out"}
            client.send(method="notifications/cancelled", params=params)
            return "timed out"
        if answer.cancelled():
            return "cut off"
        try:
            result = answer.result()
        except Refused:
            return "failed"
        if "trunkline/held" in result.get("_meta", {}):
            return "held"
        return "failed" if result.get("isError") else "answered"

    async def kill_gateway(self):
        async with self._starting:
            if client := self._client:
                self._client = None
                await client.gateway.kill()
                await until(client.gateway.process.stdout.at_eof)  # A host reads what is left in the pipe.
                await client.close()
                self.tally["gateway deaths"] += 1


async def blind_run(world, serve, calls, **entry):
    """Makes calls through `trunkline mcp`, and repeats each that fails. Returns a tally.

    Half go to a stdio server and half to an HTTP one. `entry` is added to the config entry of both.
    """
    chance = random.Random(SEED)
    fatal = {n: chance.random() * 0.02 for n in chance.sample(range(WIDTH, calls), max(3, calls // 400))}
    patience = {n: chance.random() * 0.02 for n in chance.sample(range(calls), calls // 50)}

    async def work(numbers):
        for n in numbers:
            if n in fatal:
                await asyncio.sleep(fatal[n])  # Or it would always die just after an answer.
                await host.kill_gateway()
            for attempt in range(1 + REPEATS):
                tool = ("local__work", "remote__work")[n % 2]
                ending = await host.attempt(tool, n, patience.pop(n, None))
                host.tally[f"repeat {ending}" if attempt else ending] += 1
                if ending == "answered":
                    answered.add(n)
                    break

    async with dying_server(world) as remote:
        servers = {"local": flaky_server() | entry, "remote": {"url": remote.url()} | entry}
        host, answered, numbers = _BlindHost(lambda: serve("stdio", servers)), set(), iter(range(calls))
        await asyncio.gather(*(work(numbers) for _ in range(WIDTH)))
    runs = Counter([*map(int, (world.project / "ran.log").read_text().split()), *remote.runs()])
    assert answered <= runs.keys()
    starts = sum((folder / "starts").stat().st_size for folder in (world.project, remote.folder))
    twice = sorted(n for n, count in runs.items() if count > 1)
    host.tally.update({"server starts": starts, "ran": len(runs), "ran twice": len(twice)})
    print(dict(host.tally), "the first that ran twice:", twice[:10])
    return host.tally
