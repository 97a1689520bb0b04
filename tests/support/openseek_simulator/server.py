"""The serve loop: reads commands, and runs one piece of work at a time from a FIFO."""

import asyncio
from collections import deque

from trunkline_openseek.commands import Command, CommandError
from trunkline_openseek.log_file import StorageError

from .engine import Engine
from .faults import failure
from .generations import accept_as
from .jsonl import loads
from .model import ModelError
from .options import FatalError, Options
from .turn import Turn

_GOAL_PROMPT = "Continue working toward the standing goal."


class Server:
    def __init__(self, options: Options) -> None:
        self._engine = Engine(options)
        self._emit = self._engine.events.emit
        self._queue: deque[Command] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._input_ended = False

    async def serve(self) -> None:
        tools = self._engine.tools
        self._create_workspace()
        await tools.mcp.start()
        await self._read_commands()
        self._input_ended = True
        tools.approvals.input_ended()
        if self._worker:
            await self._worker
        await tools.mcp.close()

    def _create_workspace(self) -> None:
        workspace = self._engine.options.workspace
        if not workspace.is_dir():
            try:
                workspace.mkdir()
            except OSError as error:
                raise FatalError(f"cannot create the workspace: {error}") from error
            self._emit("workspace_created", dir=str(workspace))

    async def _read_commands(self) -> None:
        async for line in self._engine.stdin.open():
            try:
                raw = loads(line)
            except ValueError as error:
                self._emit("command_error", error=f"command stream: {error}")
                return
            try:
                self._accept(accept_as(self._engine.options.generation, raw))
            except CommandError as error:
                self._emit("command_error", error=str(error))
            # Lets new work begin, so that the next command finds it running.
            await asyncio.sleep(0)

    def _accept(self, command: Command) -> None:
        engine = self._engine
        match command.name:
            case "cancel":
                engine.goal.auto = False
                if self._worker:
                    self._worker.cancel()
            case "approval":
                outcome = "allowed_once" if command.allow else "rejected"
                engine.tools.approvals.settle(command.approval_id, outcome)
            case "jobs_snapshot":
                self._emit("jobs_snapshot", **command.ids, jobs=[])
            case "job_stop":
                self._emit("job_stop_result", **command.ids, outcome="not_found")
            case "steer" if engine.in_turn or any(work.name == "prompt" for work in self._queue):
                if not command.is_blank:
                    engine.inbox.append(command)
            case "steer" if command.steer_kind == "prompt":
                self._apply_outside_turn(command)
            case "goal" if engine.in_turn and not self._queue:
                engine.inbox.append(command)
            case _:
                self._queue.append(command)
                self._worker = self._worker or asyncio.create_task(self._work_through_queue())

    async def _work_through_queue(self) -> None:
        # This task is only ever suspended inside a turn or a compaction, and both absorb a cancel.
        # So cancelling it stops the active work and nothing else.
        while self._queue:
            command = self._queue.popleft()
            if command.name == "prompt":
                await self._run_turns(command)
            elif command.name == "compact":
                await self._compact()
            else:
                self._apply_outside_turn(command)
            # Before Python 3.11.3, a cancel left on record turns a later timeout into another cancel.
            while self._worker and self._worker.cancelling():
                self._worker.uncancel()
        self._worker = None

    async def _run_turns(self, prompt: Command) -> None:
        goal = self._engine.goal
        ending = await self._run_turn(prompt, prompt.text)
        while ending in ("agent_finished", "context_yield"):
            if self._queue or self._input_ended or not goal.claim_turn():
                return
            ending = await self._run_turn(Command("prompt", _GOAL_PROMPT), goal.text)

    async def _run_turn(self, prompt: Command, trigger_text: str) -> str:
        engine = self._engine
        engine.in_turn = True
        ending = await Turn(engine, prompt, trigger_text).run()
        engine.in_turn = False
        unused, engine.inbox = engine.inbox, []
        for command in sorted(unused, key=lambda command: command.name == "goal"):
            self._apply_outside_turn(command)
        engine.announce_jobs()
        engine.goal.announce()
        return ending

    def _apply_outside_turn(self, command: Command) -> None:
        engine = self._engine
        try:
            if command.name == "goal":
                engine.goal.update(command)
                engine.goal.announce()
            elif command.steer_kind == "command":
                engine.apply_steer(command)
            else:
                self._emit("steer_dropped", content=command.content, **command.ids)
        except StorageError as error:
            self._emit("session_error", error=str(error))

    async def _compact(self) -> None:
        engine = self._engine
        if not engine.session.last_sequence:
            self._emit("compaction_failed", error=failure("compact", "nothing to compact"))
            return
        span = engine.start_compaction("compaction_started")
        try:
            await asyncio.sleep(engine.script.compaction.delay)
            await engine.model.conclude(engine.script.compaction)
            engine.finish_compaction("compaction_finished", span)
        except asyncio.CancelledError:
            self._emit("compaction_failed", error="cancelled")
        except (ModelError, StorageError) as error:
            self._emit("compaction_failed", error=str(error))
