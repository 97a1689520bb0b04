"""An `Engine` in the test's own process, which plays the simulator's scripts and calls its tools directly.

Its command is `true SCRIPT MODEL_LOG`, since the gateway wants a program that exists. It writes the model log
as the simulator does. It has no tools of its own and no wire, so it refuses steps that need either.
"""

import asyncio
import contextlib
import json
from itertools import count
from types import SimpleNamespace

from tests.support.openseek_simulator.script import Script
from tests.support.world import until
from trunkline.events import commands as cmd
from trunkline.events import union as ev
from trunkline.events.parts import UNKNOWN_USAGE, RunResult
from trunkline.interfaces.connection import Requester
from trunkline.interfaces.engine import Engine
from trunkline.interfaces.tools import Endpoint, HubRequest

_sources = {}
_numbers = count(1)


@contextlib.asynccontextmanager
async def serve_endpoint(tools, folder, limits, has_room=None):
    """In place of the socket, an address at which a `MemoryEngine` finds the tools themselves."""
    _sources[address := str(next(_numbers))] = tools
    try:
        yield lambda: Endpoint(address, [])
    finally:
        del _sources[address]


class MemoryEngine(Engine):
    program = "memory"
    how_to_install = "It is part of the tests."
    has_default_command = False

    async def start(self):
        _, script, self._model_log = self.context.argv
        self._script, self._tools = Script(script), _sources[self.context.endpoint.command]
        self._names = [tool["name"] for tool in self._tools.list_tools()[0]]
        self._messages = self.context.memory.setdefault("messages", [])
        self._pid, self._turn, self._is_hung = next(_numbers), None, False
        self._ending = asyncio.get_running_loop().create_future()

    async def lost(self):
        return await self._ending

    async def stop(self):
        if self._turn:
            self._turn.remove_done_callback(self._end_turn)
            self._turn.cancel()
            await asyncio.wait([self._turn])

    def send(self, command):
        if isinstance(command, cmd.Prompt):
            self._messages.append({"role": "user", "content": command.text})
            self._turn = asyncio.create_task(self._play(self._script.play(command.text)))
            self._turn.add_done_callback(self._end_turn)
        elif isinstance(command, cmd.Cancel) and not self._is_hung:
            self._turn.cancel()

    def flush(self):
        """It emits each event as it makes it."""

    def set_paused(self, paused):
        """Its scripts are too short to need holding back."""

    def _end_turn(self, turn):
        if turn.cancelled():
            self.context.emit(ev.Done(result=RunResult(status="cancelled")))
        elif error := turn.exception():
            self._ending.set_exception(error)
        elif isinstance(turn.result(), str):
            self._ending.set_result(turn.result())
        else:
            self.context.emit(turn.result())

    async def _play(self, playback):
        """Returns the run's `done`, or how the engine exited."""
        while True:
            step = playback.next_step()
            assert not (step.raw or step.raw_after or step.on_cancel), "This step needs the simulator."
            with open(self._model_log, "a") as log:
                entry = {"pid": self._pid, "tools": self._names, "messages": self._messages}
                log.write(json.dumps(entry) + "\n")
            for piece in step.reasoning:
                self.context.emit(ev.ReasoningDelta(delta=piece))
            for piece in playback.text(step) * step.repeat:
                self.context.emit(ev.TextDelta(delta=piece))
            if step.wait_for_file:
                await until((self.context.cwd / step.wait_for_file).exists, seconds=None)
            if step.hang:
                self._is_hung = True
                await asyncio.Future()
            if step.exit is not None:
                return f"exited with status {step.exit}"
            if step.fail is not None:
                return ev.failed("provider_error", step.fail)
            self.context.emit(ev.TurnEnd(usage=UNKNOWN_USAGE, usage_missing=True))
            if not step.tool_calls:
                return ev.Done(result=RunResult(status="completed"))
            for call in step.tool_calls:
                result = await self._call(call["mcp"], json.loads(playback.arguments(call)))
                self._messages.append({"role": "tool", "content": result})
                playback.see_result(result)

    async def _call(self, name, arguments):
        answer = asyncio.get_running_loop().create_future()
        listener = SimpleNamespace(
            finished=lambda outcome: answer.done() or answer.set_result(outcome.result)
        )
        params = {"name": name, "arguments": arguments}
        self._tools.call_tool(
            HubRequest(str(next(_numbers)), "tools/call", params, Requester(self)), listener
        )
        result = await answer
        texts = [
            block["text"]
            for block in result.get("content", ())
            if isinstance(block, dict) and "text" in block
        ]
        return "\n".join(texts) or json.dumps(result.get("structuredContent"))
