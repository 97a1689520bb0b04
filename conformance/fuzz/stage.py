"""Plays an input to a real engine adapter as its process's output, and checks the events by the laws.

A line `{"user": COMMAND}` is the user's. An answer goes to the latest request. No process is started.
"""

import asyncio
import contextlib
import json
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from pydantic import TypeAdapter, ValidationError

from conformance.fuzz.running import run, scratch, settle
from trunkline.events import commands as cmd
from trunkline.events import parts
from trunkline.events import union as ev
from trunkline.events.ids import UniqueIds
from trunkline.events.laws import check_laws
from trunkline.events.record import Json
from trunkline.interfaces import line_engine, workspace
from trunkline.interfaces.engine import Engine, EngineContext, EngineError
from trunkline.interfaces.tools import Endpoint
from trunkline.sessions.laws.queue import BetweenRuns
from trunkline.sessions.laws.run import Run
from trunkline.wire import codec
from trunkline.wire.limits import Limits
from trunkline.wire.lines import LineSplitter, Oversized
from trunkline.wire.posix.pipes import Outgoing
from trunkline.wire.posix.process import Child

LIMITS = Limits(max_message_bytes=1500, max_nesting=12)
SESSION_ID = "s"
PROMPT = {"user": {"type": "prompt", "text": "go"}}
STEER = {"user": {"type": "steer", "text": "also"}}
CANCEL = {"user": {"type": "cancel"}}
ALLOW = {"user": {"type": "answer", "requestId": "", "optionId": "allow_once", "value": "yes"}}
FAILURE = {
    "kind": "timeout",
    "delivered": "unknown",
    "safeToRetry": False,
    "server": "s",
    "tool": "t",
    "callId": "c",
    "detail": "d",
}
DELTA = {"source": "s", "fromDigest": "a", "toDigest": "b", "added": ["x"], "removed": [], "changed": []}

_COMMAND: TypeAdapter[cmd.Command] = TypeAdapter(cmd.Command)
_MANIFEST = parts.Manifest(
    leg=parts.Leg(kind="root"),
    engine=parts.EngineInfo(kind="fuzz", capabilities=[]),
    source="s",
    digest="d",
    tools=[],
    mcp=[],
)


class Written:
    """A peer's output, parsed."""

    is_full = False

    def __init__(self) -> None:
        self.messages: list[Any] = []

    def write(self, text: bytes) -> Outgoing:
        self.messages += [codec.decode(line, 240) for line in text.split(b"\n")]
        return Outgoing(text)


class _Process:
    lives_until = Child.lives_until

    def __init__(self) -> None:
        self.stdin = Written()
        self.stdout = SimpleNamespace(paused=False, drain=lambda: None)
        self.ended = self.exited = asyncio.Event()

    def start(self, argv: Any, cwd: Any, env: Any, limit: int, on_line: Any, fds: Any) -> "_Process":
        self.say: Callable[[bytes | Oversized], None] = on_line
        return self

    def describe_end(self) -> str:
        return "exited"

    def note_stray_json(self, line: bytes) -> None:
        pass

    async def stop(self) -> None:
        self.ended.set()


class _Stage:
    """As much of a session as lies between an adapter and the stream."""

    def __init__(self, adapter: type[Engine]) -> None:
        self.stream: list[Json] = [ev.WiringManifest(manifest=_MANIFEST).to_wire()]
        self.run: Run | None = None
        self._ids, self._between_runs = UniqueIds(), BetweenRuns("fuzz")
        context = EngineContext(
            session_id=SESSION_ID,
            cwd=scratch(),
            argv=["engine"],
            env={"HOME": str(scratch())},
            folder=scratch(),
            endpoint=Endpoint("hub", []),
            limits=LIMITS,
            emit=self._emit,
            claim_hub_call=lambda tool: tool == "echo",
            instructions=SimpleNamespace(text=str, are_in_system_prompt=lambda: None),
            is_hub_tool=lambda tool: tool == "echo",
        )
        self.engine = adapter(context)

    def obey(self, command: cmd.Command) -> None:
        if command.type in ("prompt", "compact") and not self.run:
            if command.type in ("prompt", *self.engine.capabilities):
                self._begin("prompt")
                self.engine.send(command)
        elif command.type in ("steer", "set_goal") and command.type in self.engine.capabilities:
            self.engine.send(command)
        elif command.type == "cancel" and self.run:
            self.run.is_cancelled = True
            self.engine.send(command)
        elif command.type == "answer" and self.run:
            asked = [
                it["requestId"] for it in self.stream if it["type"] in ("question", "permission_request")
            ]
            command.request_id = asked[-1] if asked else ""
            if settled := self.run.answer(command):
                self.engine.send(settled.answer)

    def _begin(self, cause: Any) -> None:
        self.run = Run(ev.RunStart(cause=cause), "fuzz", self._ids, self._put)

    def _emit(self, event: ev.Event) -> None:
        if event.type == "run_start":
            if not self.run:
                self._begin(event.cause)
        elif self.run and event.type == "done":
            self.run.finish(event.result)
            self.run = None
        elif self.run:
            self.run.admit(event)
        else:
            for shown in self._between_runs.admit(event):
                self._put(shown)

    def _put(self, event: ev.Event) -> None:
        self.stream.append(codec.decode(codec.encode(event.to_wire()), 240))


def perform(
    adapter: type[Engine], data: bytes, intercept: Callable[[Any, Engine], bool] = lambda *_: False
) -> tuple[list[Json], list[Any]]:
    """The events, and what the engine was sent. A line for which `intercept` is true is not output."""
    stage, process = _Stage(adapter), _Process()

    async def scenario() -> None:
        starting = asyncio.create_task(stage.engine.start())
        await settle()
        for line in LineSplitter(LIMITS.max_message_bytes).feed(data + b"\n"):
            if starting.done() and starting.exception():
                break
            match _parse(line):
                case {"user": wire}:
                    if starting.done() and (command := _command(wire)):
                        stage.obey(command)
                case message if not intercept(message, stage.engine):
                    process.say(line)
            if not starting.done():
                await settle()
        process.ended.set()
        await stage.engine.lost()
        starting.cancel()
        with contextlib.suppress(EngineError, asyncio.CancelledError):
            await starting
        await stage.engine.stop()

    with patch.object(line_engine, "Child", process.start), patch.object(workspace, "Path", _in_scratch):
        run(scenario())
    if stage.run:
        stage.run.finish(ev.failed("engine_exited", "It exited.").result)
    check_laws(stage.stream)
    return stage.stream, process.stdin.messages


def _parse(line: bytes | Oversized) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(line.decode(errors="replace")) if isinstance(line, bytes) else None
    return None


def _command(wire: Any) -> cmd.Command | None:
    with contextlib.suppress(ValidationError):
        return _COMMAND.validate_python(wire, by_alias=True) if "type" in str(wire) else None
    return None


def _in_scratch(absolute: str) -> Path:
    """A diff reads the file that a call names."""
    return scratch() / absolute.lstrip("/")
