"""Acts out one model response, with the faults that its step asks for."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from .events import Events, write_stdout
from .faults import failure
from .jsonl import Json, encode_line, json_line
from .options import Options
from .script import Step
from .workspace import file_exists

# Undelayed fragments go out in batches: large enough to be fast, small enough to let a cancel in.
_BATCH = 256


class ModelError(Exception):
    """The provider failed, as scripted."""


class Model:
    def __init__(self, options: Options, events: Events) -> None:
        self._options = options
        self._events = events

    def record_request(self, tools: list[str], messages: list[Json]) -> None:
        with open(self._options.model_log, "ab", buffering=0) as log:
            log.write(json_line({"pid": os.getpid(), "tools": tools, "messages": messages}))

    async def respond(self, step: Step, text: list[str]) -> None:
        write_stdout(b"".join(map(encode_line, step.raw)))
        if step.stderr:
            os.write(2, step.stderr.encode(errors="backslashreplace"))
        if step.retry and self._options.generation == "C":
            await self._stream("assistant_delta", step.retry, step.delay)
            self._events.emit("stream_retry", attempt=1, max_attempts=3, reason="the stream was cut")
        if self._options.generation != "A":
            await self._stream("reasoning_delta", step.reasoning, step.delay)
        await self._stream("assistant_delta", text, step.delay, step.repeat)
        await self.conclude(step)

    async def conclude(self, step: Step) -> None:
        """Hold, hang, exit or fail, as the step says."""
        if step.wait_for_file:
            await file_exists(self._options.workspace / step.wait_for_file)
        while step.hang:
            signal.pause()
        if step.exit is not None and not (step.tool_calls and step.exit_when_file):
            os._exit(step.exit)
        if step.http_status is not None:
            raise ModelError(failure("client", f"DeepSeek API error {step.http_status}: {step.fail or ''}"))
        if step.fail is not None:
            raise ModelError(step.fail)
        # Even an instant response lets the waiting commands in.
        await asyncio.sleep(0)

    @contextmanager
    def scripted_crash(self, step: Step) -> Iterator[None]:
        """Exit if the step's `exit_when_file` appears while the block runs."""
        if step.exit is None:
            yield
            return
        watcher = asyncio.create_task(self._exit_when_file(step.exit_when_file, step.exit))
        try:
            yield
        finally:
            watcher.cancel()
        # A quick tool can make the file and finish between two polls.
        if (self._options.workspace / step.exit_when_file).exists():
            os._exit(step.exit)

    async def _exit_when_file(self, name: str, status: int) -> None:
        await file_exists(self._options.workspace / name)
        os._exit(status)

    async def _stream(self, event: str, fragments: list[str], delay: float, repeat: int = 1) -> None:
        lines = [self._events.line(event, content=fragment) for fragment in fragments if fragment] * repeat
        size = 1 if delay else _BATCH
        for start in range(0, len(lines), size):
            await asyncio.sleep(delay)
            write_stdout(b"".join(lines[start : start + size]))
