"""The users of the soak: MCP clients that only call, and an editor that gets through sessions."""

import asyncio
import random
import shlex
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import orjson

from conformance.soak.gateway import FLAKY_SERVER, SERVERS
from conformance.soak.judges import HELD, RosterChain, verdict_of_result

ENGINE = str(Path(__file__).with_name("engine.py"))
CALLS_IN_FLIGHT, SESSIONS_AT_ONCE, ENGINE_DEATH_ODDS = 64, 4, 0.01
# Primes, so that each falls on every server, and on long calls too.
CALLS_A_TASK, CALLS_A_QUESTION = 23, 199
ROSTER = "trunkline/roster"

_numbers = count()


def new_call(prefix):
    """Its number is its own. A few are long enough for a server to die with half of one read."""
    number = next(_numbers)
    padding = "x" * (number * 37 % 9000) if number % 61 == 0 else ""
    tool = "job" if number % CALLS_A_TASK == 0 else "work"
    return {"name": f"{prefix}{tool}", "arguments": {"n": number, "pad": padding}}


async def share_out(jobs, work, width):
    async def worker():
        for job in jobs:
            await work(job)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(width):
            tasks.create_task(worker())


class Client:
    """Its servers start on use. It cannot be asked, so what needs permission is held."""

    def __init__(self, gateway):
        self.gateway = gateway
        self.told = {}
        self.tally = Counter()

    def running(self):
        return self.gateway.running("--lazy", on_notification=self._hear)

    async def be_remembered(self):
        async with self.running():
            await self._greet()

    async def greet(self):
        await self._greet()
        assert not self.gateway.count_running(FLAKY_SERVER), "a remembered server started before its use"

    async def work(self, calls):
        servers = self.gateway.servers
        await share_out((servers[it % len(servers)] for it in range(calls)), self._call, CALLS_IN_FLIGHT)

    def is_at_rest(self):
        return self.gateway.count_running(FLAKY_SERVER) == len(self.gateway.servers)

    async def _greet(self):
        info = {"name": "soak", "version": "1"}
        await self.gateway.result(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info
        )
        self.gateway.send(method="notifications/initialized")
        return await self.gateway.result("tools/list")

    async def _call(self, server):
        call = new_call("" if self.gateway.front == "wrap" else f"{server}__")
        number = call["arguments"]["n"]
        if call["name"].endswith("job"):
            result = await self._run_task(call)
        elif number % CALLS_A_QUESTION == 0:
            result = await self._get_approval(call)
        else:
            result = await self.gateway.result("tools/call", **call)
        verdict = self.told[number] = verdict_of_result(number, result)
        if verdict in ("unknown", "yes") and number % CALLS_A_TASK and number % CALLS_A_QUESTION:
            await self._expect_held(call, "held repeats")

    async def _run_task(self, call):
        """An engine's call of the same tool leaves the task to the gateway."""
        task = (await self.gateway.result("tools/call", **call, task={}))["task"]
        self.tally["tasks"] += 1
        return await self.gateway.result("tasks/result", taskId=task["taskId"])

    async def _get_approval(self, call):
        """Every other one is approved, which is good for one run."""
        call = call | {"name": call["name"].replace("work", "risk")}
        held = await self._expect_held(call, "held by a rule")
        if call["arguments"]["n"] % 2:
            return held
        await self.gateway.control("approve", call=held["_meta"][HELD]["callId"])
        result = await self.gateway.result("tools/call", **call)
        assert HELD not in result.get("_meta", {}), f"{call} was approved, and got {result}"
        if not result.get("isError"):
            await self._expect_held(call, "held after an approved run")
        return result

    async def _expect_held(self, call, kind):
        result = await self.gateway.result("tools/call", **call)
        assert HELD in result.get("_meta", {}), f"{call} should be {kind}, and got {result}"
        self.tally[kind] += 1
        return result

    def _hear(self, message):
        pass


class FollowingClient(Client):
    """It follows the roster by deltas. A wrap passes on its server's notifications, which have none."""

    async def compare_roster(self):
        """A delta may cross the listing, which is then taken again."""
        while True:
            length, listing = self.roster.length, await self.gateway.result("tools/list")
            await self.gateway.result("ping")
            if length == self.roster.length:
                return self.roster.compare(*_roster_in(listing))

    async def _greet(self):
        self.roster = RosterChain(*_roster_in(await super()._greet()))

    def _hear(self, message):
        if message["method"] == "notifications/tools/list_changed":
            self.roster.apply(message["params"]["_meta"][ROSTER])


def _roster_in(listing):
    return listing["_meta"][ROSTER]["digest"], listing["tools"]


class Editor:
    """One session stays open throughout, and so keeps the servers and hears of every roster change."""

    def __init__(self, gateway, seed):
        self.gateway = gateway
        self.records = gateway.world.records
        self.prompts = Counter()
        self._seeds = (f"{seed}:{it}" for it in count())
        self._next_card = {}

    def running(self):
        engine = ("--engine", "events", "--engine-command", shlex.join([sys.executable, "-IS", ENGINE]))
        return self.gateway.running(*engine, "--record", str(self.records), on_notification=self._hear)

    async def greet(self):
        await self.gateway.result("initialize", protocolVersion=1, clientCapabilities={})
        self._lasting = await self._open()

    async def work(self, sessions):
        await share_out((next(self._seeds) for _ in range(sessions)), self._visit, SESSIONS_AT_ONCE)
        await self._prompt(self._lasting, random.Random(next(self._seeds)), death_odds=0)

    def is_at_rest(self):
        running = self.gateway.count_running
        return (running(FLAKY_SERVER), running(ENGINE)) == (len(SERVERS), 1)

    async def _open(self):
        opening = await self.gateway.result("session/new", cwd=str(self.gateway.folder), mcpServers=[])
        return opening["sessionId"]

    def _prompt(self, session, chance, death_odds=ENGINE_DEATH_ODDS):
        calls = [new_call(f"{chance.choice(SERVERS)}__") for _ in range(chance.randint(1, 16))]
        order = orjson.dumps({"seed": chance.random(), "deathOdds": death_odds, "calls": calls}).decode()
        self.prompts[session] += 1
        return self.gateway.request(
            "session/prompt", sessionId=session, prompt=[{"type": "text", "text": order}]
        )

    async def _visit(self, seed):
        """One to three runs. The last may be cut short, at its first call, by a cancel or by the close."""
        chance, session = random.Random(seed), await self._open()
        for _ in range(chance.randrange(3)):
            await self._prompt(session, chance)
        ending = chance.choices(["finish", "cancel", "close"], [4, 1, 1])[0]
        card = self._next_card[session] = asyncio.get_running_loop().create_future()
        answer = self._prompt(session, chance)
        await asyncio.wait([answer, card], return_when=asyncio.FIRST_COMPLETED)
        if ending == "cancel":
            self.gateway.send(method="session/cancel", params={"sessionId": session})
        if ending != "close":
            await answer
        await self.gateway.result("session/close", sessionId=session)
        await answer

    def _hear(self, message):
        assert message["method"] == "session/update", message
        session, update = message["params"]["sessionId"], message["params"]["update"]
        if "rawInput" in update and (card := self._next_card.pop(session, None)):
            card.set_result(None)
