"""Child processes that cannot outlive the gateway.

Each child joins a new process group led by a small shell, the watcher, whose stdin is a pipe that only
the gateway holds. However the gateway dies, the watcher reads EOF and ends its group.
"""

import asyncio
import contextlib
import os
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from trunkline.wire.lines import Oversized
from trunkline.wire.pipes import ByteReader, LineWriter, read_lines
from trunkline.wire.trace import tap

_EOF_GRACE_SEC = 2
_TERM_GRACE_SEC = 1
_STDERR_TAIL_BYTES = 2000
_END_GROUP = f"sleep {_EOF_GRACE_SEC}; kill -TERM 0; sleep {_TERM_GRACE_SEC}; kill -KILL 0"


class SpawnError(Exception):
    pass


def start_watcher(script: str, *arguments: str) -> subprocess.Popen[bytes]:
    """Start a shell that runs `script` once its stdin is closed, by us or by our death."""
    return subprocess.Popen(
        ["/bin/sh", "-c", f"trap '' TERM HUP INT; read _; {script}", "trunkline-watcher", *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath + os.pathsep + os.environ.get("PATH", "")},
        cwd="/",
        process_group=0,
    )


def find_program(command: str, cwd: Path, env: Mapping[str, str]) -> str:
    """The file that `command` names, as a shell in `cwd` would find it."""
    if os.sep not in command:
        search_path = env.get("PATH", os.defpath)
        if found := shutil.which(command, path=search_path):
            return os.path.abspath(found)
        raise SpawnError(f"command {command!r} was not found on PATH ({search_path})")
    program = os.path.join(cwd, os.path.expanduser(command))
    if not os.path.isfile(program):
        raise SpawnError(f"command {command!r} was not found: there is no such file")
    if not os.access(program, os.X_OK):
        raise SpawnError(f"command {command!r} is not executable")
    return program


async def within(seconds: float, *events: asyncio.Event) -> None:
    """Wait until all of `events` are set, or the time is up."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            for event in events:
                await event.wait()


class Child:
    """A process that speaks lines. `ended` is set once it exits or closes either pipe."""

    def __init__(
        self,
        argv: Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        max_line_bytes: int,
        on_line: Callable[[bytes | Oversized], None],
        inherited_fds: tuple[int, ...] = (),
        role: str = "engine",
    ) -> None:
        self._watcher, self._process, (stdin, stdout, stderr) = _spawn(argv, cwd, env, inherited_fds)
        self._stderr_tail = b""
        self.ended = asyncio.Event()
        self.exited = asyncio.Event()
        boundary = f"{role} {self._process.pid} {os.path.basename(argv[0])}"
        self.stdin = LineWriter(stdin, self.ended.set, tap(boundary, "out"))
        self.stdout = read_lines(stdout, max_line_bytes, on_line, self.ended.set, tap(boundary, "in"))
        self._stderr = ByteReader(stderr, self._keep_stderr)
        # asyncio's own wait() blocks for as long as a grandchild holds stdout.
        threading.Thread(target=self._await_exit, args=(asyncio.get_running_loop(),), daemon=True).start()

    def describe_end(self) -> str:
        """How it ended, with the last of its stderr."""
        status = self._process.returncode
        if status is None:
            ending = "closed its pipes"
        elif status < 0:
            ending = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            ending = f"exited with status {status}"
        return f"{ending}: {stderr}" if (stderr := self.last_stderr()) else ending

    def last_stderr(self) -> str:
        self._stderr.drain()
        tail = self._stderr_tail
        if len(tail) == _STDERR_TAIL_BYTES:  # Half of a secret would not be known for one.
            tail = b"".join(tail.split(None, 1)[-1:])
        return "\n".join(tail.decode(errors="replace").strip().split("\n")[-5:])

    def signal_group(self, number: signal.Signals) -> None:
        # The group's id is ours until the watcher is reaped. macOS refuses a group that has only zombies.
        if self._watcher.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watcher.pid, number)

    async def stop(self) -> None:
        """EOF, then SIGTERM, then SIGKILL: a hard kill leaves containers running and caches locked."""
        try:
            self.stdin.flush()
            self.stdin.close()
            self.stdout.resume()
            await within(_EOF_GRACE_SEC, self.exited)
            self.signal_group(signal.SIGTERM)
            # Its own children hold the output pipes until they are gone.
            await within(_TERM_GRACE_SEC, self.exited, self.stdout.closed, self._stderr.closed)
        finally:
            self.signal_group(signal.SIGKILL)
            self._process.kill()  # It may have left the group.
            self.stdout.close()
            self._stderr.close()
            self._watcher.communicate()

    def _keep_stderr(self, data: bytes) -> None:
        self._stderr_tail = (self._stderr_tail + data)[-_STDERR_TAIL_BYTES:]

    def _await_exit(self, loop: asyncio.AbstractEventLoop) -> None:
        self._process.wait()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self.exited.set)
            loop.call_soon_threadsafe(self.ended.set)


def _spawn(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], inherited_fds: tuple[int, ...]
) -> tuple[subprocess.Popen[bytes], subprocess.Popen[bytes], list[int]]:
    if not os.path.isdir(cwd):
        raise SpawnError(f"the working directory {cwd} does not exist")
    program = find_program(argv[0], cwd, env)
    with contextlib.ExitStack() as child_ends, contextlib.ExitStack() as on_failure:
        try:
            ours, theirs = [], []
            for we_write in (True, False, False):
                read_end, write_end = os.pipe()
                ours.append(write_end if we_write else read_end)
                theirs.append(read_end if we_write else write_end)
                on_failure.callback(os.close, ours[-1])
                child_ends.callback(os.close, theirs[-1])
            watcher = on_failure.enter_context(start_watcher(_END_GROUP))
            on_failure.callback(watcher.kill)
            process = subprocess.Popen(
                [program, *argv[1:]],
                stdin=theirs[0],
                stdout=theirs[1],
                stderr=theirs[2],
                cwd=cwd,
                env=env,
                pass_fds=inherited_fds,
                process_group=watcher.pid,
            )
        except (OSError, ValueError) as error:
            raise SpawnError(f"command {argv[0]!r} could not be started: {error}") from None
        on_failure.pop_all()
    return watcher, process, ours
