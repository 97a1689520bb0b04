"""The two users of the soak: an MCP client that only calls, and an editor that gets through sessions."""

import asyncio
import random
import shlex
import sys
from collections import Counter
from itertools import count
from pathlib import Path

import orjson

from conformance.soak.gateway import FLAKY_SERVER, SERVERS
from conformance.soak.judges import RosterChain, verdict_of_result

ENGINE = str(Path(__file__).with_name("engine.py"))
CALLS_IN_FLIGHT, SESSIONS_AT_ONCE, ENGINE_DEATH_ODDS = 64, 4, 0.01
ROSTER = "trunkline/roster"

_numbers = count()


def new_call(server):
    """Its number is its own. A few are long enough for a server to die with half of one read."""
    number = next(_numbers)
    padding = "x" * (number * 37 % 9000) if number % 61 == 0 else ""
    return {"name": f"{server}__work", "arguments": {"n": number, "pad": padding}}


async def share_out(jobs, work, width):
    async def worker():
        for job in jobs:
            await work(job)

    async with asyncio.TaskGroup() as tasks:
        for _ in range(width):
            tasks.create_task(worker())


class Client:
    def __init__(self, gateway):
        self.gateway = gateway
        self.told = {}
        self.roster = None

    def running(self):
        return self.gateway.running(on_notification=self._hear)

    async def greet(self):
        info = {"name": "soak", "version": "1"}
        await self.gateway.result(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info
        )
        self.gateway.send(method="notifications/initialized")
        self.roster = RosterChain(*await self._list())

    async def work(self, calls):
        await share_out((SERVERS[it % len(SERVERS)] for it in range(calls)), self._call, CALLS_IN_FLIGHT)

    def is_at_rest(self):
        return self.gateway.count_running(FLAKY_SERVER) == len(SERVERS)

    async def compare_roster(self):
        """A delta may cross the listing, which is then taken again."""
        while True:
            length, listing = self.roster.length, await self._list()
            await self.gateway.result("ping")
            if length == self.roster.length:
                return self.roster.compare(*listing)

    async def _call(self, server):
        call = new_call(server)
        number = call["arguments"]["n"]
        self.told[number] = verdict_of_result(number, await self.gateway.result("tools/call", **call))

    async def _list(self):
        listing = await self.gateway.result("tools/list")
        return listing["_meta"][ROSTER]["digest"], listing["tools"]

    def _hear(self, message):
        if message["method"] == "notifications/tools/list_changed":
            self.roster.apply(message["params"]["_meta"][ROSTER])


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
        calls = [new_call(chance.choice(SERVERS)) for _ in range(chance.randint(1, 16))]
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
