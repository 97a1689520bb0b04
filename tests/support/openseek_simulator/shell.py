"""Commands, in the foreground and as background jobs. They inherit the engine's stdin and process group."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from .jsonl import Json
from .result import Result
from .stdin import Stdin

_POLL_SEC = 0.002
_OUTPUT_CHARS = 12_000


class Process:
    def __init__(self, command: str, directory: Path) -> None:
        self.command = command
        # A file, because a pipe would be held open by anything that the command leaves running.
        from tempfile import TemporaryFile  # Slow to import, and few scripts run a command.

        self._output = TemporaryFile("a+b")  # noqa: SIM115
        self._child = subprocess.Popen(
            command, shell=True, cwd=directory, stdout=self._output, stderr=self._output
        )

    @property
    def status(self) -> int | None:
        return self._child.poll()

    async def wait(self, timeout: float | None = None) -> bool:
        """Say whether it ended in time. A cancel kills it."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while self.status is None:
                        await asyncio.sleep(_POLL_SEC)
        except asyncio.CancelledError:
            self.kill()
            raise
        return self.status is not None

    def kill(self) -> None:
        if self.status is None:
            _kill_tree(self._child.pid)
            self._child.wait()

    def output(self) -> str:
        self._output.seek(0)
        return self._output.read().decode(errors="replace")

    def report(self) -> str:
        output, trailer = self.output(), f"exit={self.status}"
        if len(output) > _OUTPUT_CHARS:
            output = output[:_OUTPUT_CHARS]
            limits = f"shown_chars={_OUTPUT_CHARS} max_output_chars={_OUTPUT_CHARS}"
            trailer = f"exit=cancelled truncated=true output_limit_reached=true {limits}"
        gap = "\n" if output and not output.endswith("\n") else ""
        return output if self.status is None else f"{output}{gap}<system>{trailer}</system>"


class Shell:
    def __init__(self, workspace: Path, stdin: Stdin, notify: Callable[[str], None]) -> None:
        self._workspace = workspace
        self._stdin = stdin
        self._notify = notify
        self._jobs: dict[str, Process] = {}
        self._watchers: list[asyncio.Task[None]] = []

    async def shell(self, arguments: Json) -> Result:
        command, timeout = arguments["cmd"], _timeout(arguments)
        process = self._start(command, arguments)
        if arguments.get("run_in_background") is True:
            job = self._adopt(process)
            opening = f"started background job {job}: `{command}`"
        elif not await process.wait(timeout):
            job = self._adopt(process)
            waited = arguments["timeout_ms"]
            opening = f"command still running after {waited}ms; moved to the background as job {job}"
        else:
            is_cut = len(process.output()) > _OUTPUT_CHARS
            outcome = f" → exit {process.status}" if process.status else ""
            return Result(process.report(), command + outcome, process.status != 0 or is_cut)
        return Result(
            f'{opening}. See shell_output and shell_stop (job_id="{job}").', f"{command} → bg {job}"
        )

    async def mbtx(self, arguments: Json) -> Result:
        timeout = _timeout(arguments)
        process = self._start(str(arguments["source"]), arguments)
        if not await process.wait(timeout):
            process.kill()
            raise TimeoutError("the command timed out")
        return Result(process.output(), f"mbtx (exit={process.status})", process.status != 0)

    def job_report(self, job: str, *, stop: bool) -> Result:
        if job not in self._jobs:
            raise ValueError(f"no such job: {job}")
        if stop:
            self._jobs[job].kill()
        return Result(self._jobs[job].report())

    def _start(self, command: str, arguments: Json) -> Process:
        return Process(command, self._workspace / arguments.get("cwd", "."))

    def _adopt(self, process: Process) -> str:
        job = f"bg-{len(self._jobs) + 1}"
        self._jobs[job] = process
        pause = ExitStack()
        if self._stdin.is_paused:  # Its step takes stdin, so the job keeps it to its end.
            pause.enter_context(self._stdin.paused())
        self._watchers.append(asyncio.create_task(self._watch(job, process, pause)))
        return job

    async def _watch(self, job: str, process: Process, pause: ExitStack) -> None:
        with pause:
            await process.wait()
        self._notify(f"background job {job} finished (exit={process.status}): `{process.command}`")


def _timeout(arguments: Json) -> float | None:
    return arguments["timeout_ms"] / 1000 if "timeout_ms" in arguments else None


def _kill_tree(pid: int) -> None:
    # Stopped first, so that it forks nothing after its children are listed.
    with suppress(OSError):
        os.kill(pid, signal.SIGSTOP)
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                _kill_tree(int(child))
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
