"""A client of `trunkline events`. It holds each line to the published schema, and the stream to the laws."""

import asyncio
import json
from functools import cache
from pathlib import Path

from jsonschema_rs import Draft202012Validator

from tests.support.world import until
from trunkline.events.laws import check_laws

SCHEMA = Path(__file__).parents[2] / "docs/events.schema.json"


@cache
def validator(name):
    return Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": json.loads(SCHEMA.read_text())["$defs"]})


def manifest_with(*capabilities):
    engine = {"kind": "e", "capabilities": capabilities}
    roster = {"source": "s", "digest": "d", "tools": [], "mcp": []}
    return {"type": "wiring_manifest", "manifest": {"leg": {"kind": "root"}, "engine": engine, **roster}}


class EventsClient:
    def __init__(self, world, process):
        self.world = world
        self.process = process
        self.all = []
        self.answer_with = None
        """The kind of option to pick in each permission request. With None, the test answers."""
        self._since = 0
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, world, *flags):
        process = await world.spawn("events", *flags)
        return cls(world, process)

    def send(self, kind, **fields):
        validator("Command").validate(command := {"type": kind, **fields})
        self.process.stdin.write(json.dumps(command).encode() + b"\n")

    def begin(self, text):
        """`events` and `text` cover what comes from now on."""
        self._since = len(self.all)
        self.send("prompt", text=text)

    async def next(self, kind):
        return (await until(lambda: self.events(kind)))[0]

    async def prompt(self, text):
        self.begin(text)
        return (await self.next("done"))["result"]

    def events(self, kind):
        return [event for event in self.all[self._since :] if event["type"] == kind]

    def text(self):
        return "".join(event["delta"] for event in self.events("text_delta"))

    async def close(self):
        self.process.stdin.close()
        try:
            async with asyncio.timeout(30):
                await self._reader
                assert await self.process.wait() == 0
        finally:
            if self.process.returncode is None:
                self.process.kill()
        assert "Traceback" not in (log := (self.world.root / "stderr.log").read_text()), log
        check_laws(self.all)
        for event in self.all:
            validator("Event").validate(event)

    async def _read(self):
        while line := await self.process.stdout.readline():
            self.all.append(event := json.loads(line))
            if event["type"] == "permission_request" and self.answer_with:
                option = next(it for it in event["options"] if it["kind"] == self.answer_with)
                self.send("answer", requestId=event["requestId"], optionId=option["optionId"])
