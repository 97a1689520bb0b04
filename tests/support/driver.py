"""Drives an engine adapter with no session around it."""

import sys
from types import SimpleNamespace

from tests.support.world import SERVER, until
from trunkline.events import commands as cmd
from trunkline.events.laws import check_laws
from trunkline.events.parts import EngineInfo, Leg, Manifest
from trunkline.events.union import WiringManifest
from trunkline.sessions import recovery
from trunkline.sessions.bursts import parted
from trunkline.sessions.endpoint import Endpoint
from trunkline.sessions.engine import EngineContext
from trunkline.wire.limits import Limits


def each(events, variant, key):
    return [event.get(key) for event in events if event["type"] == variant]


def statuses(events):
    return [result["status"] for result in each(events, "done", "result")]


def lawful(history):
    """An archive's events as a client gets them."""
    engine = EngineInfo(kind="test", capabilities=[])
    manifest = Manifest(leg=Leg(kind="resume"), engine=engine, source="s", digest="d", tools=[], mcp=[])
    stream = [WiringManifest(manifest=manifest), *recovery.lawful(history, "test")]
    events = [event.to_wire() for event in stream]
    check_laws(events)
    return events


class Driver:
    def __init__(self, world, adapter, argv, session_id="s1"):
        self.events = []
        self.chosen = {}
        context = EngineContext(
            session_id=session_id,
            cwd=world.project,
            argv=argv,
            env=world.env,
            folder=world.root,
            endpoint=Endpoint(sys.executable, ["-IS", SERVER]),
            limits=Limits(),
            emit=lambda event: self.events.extend(it.to_wire() for it in parted(event)),
            claim_hub_call=lambda tool: False,
            instructions=SimpleNamespace(text=str, are_in_system_prompt=lambda: None),
            is_hub_tool=lambda tool: tool == "echo",
            chosen=self.chosen,
        )
        self.engine = adapter(context)
        self.send = self.engine.send

    async def __aenter__(self):
        try:
            await self.engine.start()
        except BaseException:
            await self.engine.stop()
            raise
        return self

    async def __aexit__(self, *_):
        await self.engine.stop()

    async def restart(self):
        await self.engine.stop()
        await self.engine.start()

    def begin(self, *commands):
        self.events = []
        for command in commands:
            self.send(cmd.Prompt(text=command) if isinstance(command, str) else command)

    async def reach(self, variant):
        return (await until(lambda: [event for event in self.events if event["type"] == variant]))[0]

    async def finish(self):
        """The events up to a `done` after which the engine rests."""
        await until(lambda: None in each(self.events, "done", "continues"))
        return self.events

    async def run(self, *commands):
        self.begin(*commands)
        return await self.finish()
