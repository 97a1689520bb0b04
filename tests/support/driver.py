"""Drives an engine adapter with no session around it."""

import sys
from types import SimpleNamespace

from tests.support.world import SERVER, until
from trunkline.events import commands as cmd
from trunkline.events.failure import GateOutcome
from trunkline.events.hub_parts import ALLOW_ONCE, REJECT
from trunkline.events.ids import new_id
from trunkline.events.laws import check_laws
from trunkline.events.parts import EngineInfo, Leg, Manifest
from trunkline.events.text_batch import parted
from trunkline.events.union import PermissionRequest, WiringManifest
from trunkline.interfaces.engine import EngineContext
from trunkline.interfaces.tools import Endpoint
from trunkline.sessions import recovery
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


class PlainGate:
    """Has no rules. It asks what the engine itself asks, and allows the rest."""

    def __init__(self, emit):
        self._emit = emit
        self._asked = {}

    def decide(self, use):
        return None if use.engine_asks else _outcome(True)

    def check(self, use, call_id, on_decided, on_chosen=None, options=(ALLOW_ONCE, REJECT), **shown):
        if outcome := self.decide(use):
            on_decided(outcome)
        else:
            request_id = new_id("ask")
            self._asked[request_id] = options, on_chosen, on_decided
            self._emit(
                PermissionRequest(request_id=request_id, tool_call_id=call_id, options=options, **shown)
            )
        return lambda: None

    def takes(self, command):
        if not (isinstance(command, cmd.Answer) and command.request_id in self._asked):
            return False
        options, on_chosen, on_decided = self._asked.pop(command.request_id)
        choice = next((it for it in options if it.option_id == command.option_id), None)
        if choice and on_chosen:
            on_chosen(choice)
        on_decided(_outcome(choice and choice.allows))
        return True


def _outcome(allows):
    return GateOutcome(disposition="allowed" if allows else "denied", origin="gateway", settlement="user")


class Driver:
    def __init__(self, world, adapter, argv, session_id="s1"):
        self.events = []
        self.chosen = {}
        self._gate = PlainGate(lambda event: context.emit(event))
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
            permissions=self._gate,
        )
        self.engine = adapter(context)

    def send(self, command):
        if not self._gate.takes(command):
            self.engine.send(command)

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
