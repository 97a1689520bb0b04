"""Child processes that cannot outlive the gateway.

Each child joins a new process group led by a small shell, the watcher, whose stdin is a pipe that only
the gateway holds. However the gateway dies, the watcher reads EOF and ends its group.
"""

import asyncio
import contextlib
import math
import os
import re
import shutil
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from trunkline.wire.codec import Utf8Check
from trunkline.wire.diagnostics import OutputLog
from trunkline.wire.lines import EDGE_BYTES, Oversized
from trunkline.wire.posix import descriptors
from trunkline.wire.posix.pipes import ByteReader, LineWriter, read_lines
from trunkline.wire.trace import tap

_EOF_GRACE_SEC = 2
_TERM_GRACE_SEC = 1
_EXIT_WAIT_SEC = 0.5
_START_SEC = 60
_LAST_MOMENTS_SEC = 5
_WORKED_ON_SEC = 1  # A dying program may still answer what it was asked.
_BATCH_OR_MESSAGE = re.compile(rb"\s*(?:\[\s*)?\{")
_USAGE_ONLY = "it printed its usage, so check its arguments"
STRAY_TEXT = "which is not a protocol message"
_END_GROUP = f"sleep {_EOF_GRACE_SEC}; kill -TERM 0; sleep {_TERM_GRACE_SEC}; kill -KILL 0"

_Spawned = tuple[subprocess.Popen[bytes], subprocess.Popen[bytes], list[int]]
"""The watcher, the program, and our ends of its three pipes."""
_started_early: dict[object, "EarlyProcess"] = {}


class SpawnError(Exception):
    def with_cure(self, cure: str) -> str:
        """`cure` is for a program that is missing or broken."""
        return f"{self}. {cure}"


class _Shortage(SpawnError):
    def with_cure(self, cure: str) -> str:
        return str(self)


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
        shares_stderr: bool = False,
    ) -> None:
        early = _started_early.pop(_launch(argv, cwd, env), None)
        spawned = early.take(inherited_fds) if early else _spawn(argv, cwd, env, inherited_fds)
        self._watcher, self._process, (stdin, stdout, stderr) = spawned
        self._on_line = on_line
        self._shares_stderr = shares_stderr
        self._errors = OutputLog()
        self._strays = OutputLog()
        """What it printed on stdout that was no message."""
        self._start_time = time.monotonic()
        self._message_time = -math.inf
        self._exit_time: float | None = None
        self.ended = asyncio.Event()
        self.exited = asyncio.Event()
        boundary = f"{role} {self._process.pid} {os.path.basename(argv[0])}"
        self._check_utf8 = Utf8Check(f"the {boundary}")
        self.stdin = LineWriter(stdin, self.ended.set, tap(boundary, "out"))
        self.stdout = read_lines(stdout, max_line_bytes, self._take_line, self.ended.set, tap(boundary, "in"))
        self._stderr = ByteReader(stderr, self._take_stderr)
        # asyncio's own wait() blocks for as long as a grandchild holds stdout.
        threading.Thread(target=self._await_exit, args=(asyncio.get_running_loop(),), daemon=True).start()

    @property
    def exit_status(self) -> int | None:
        """As a shell reports it."""
        status = self._process.returncode
        return 128 - status if status and status < 0 else status

    def describe_end(self) -> str:
        """How it ended, with the lines of its output that give the cause. Help text is never among them."""
        status = self._process.returncode
        if status is None:
            ending = "closed its pipes"
        elif status < 0:
            ending = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            ending = f"exited with status {status}"
        return f"{ending}: {words}" if (words := self.diagnostics()) else ending

    def diagnostics(self) -> str:
        """Lines of stderr, and then one that ends in STRAY_TEXT if text on stdout may tell as much."""
        self._stderr.drain()
        since, has_exited = self._recent_since(), self._exit_time is not None
        errors = self._errors.excerpt(since, has_ended=has_exited or self._stderr.closed.is_set())
        strays = self._strays.excerpt(since, has_ended=True)
        lines = errors.lines
        if strays.lines and (strays.rank >= errors.rank or not self.ended.is_set()):
            lines = [*lines, f"it printed '{' '.join(strays.lines)}', {STRAY_TEXT}"]
        return "\n".join(lines) or (_USAGE_ONLY if errors.had_usage or strays.had_usage else "")

    def note_stray_json(self, line: bytes) -> None:
        """Take a line of stdout that looked like a message and was none, such as a log record."""
        if _BATCH_OR_MESSAGE.match(line):
            self._strays.feed(line + b"\n", time.monotonic())

    def terminate(self) -> None:
        """Ask it and its own children to end, without the time that `stop` allows."""
        self._signal_group(signal.SIGTERM)

    async def lives_until(self, awaited: asyncio.Event) -> bool:
        """Wait for `awaited`. False means that the process ended first, and `describe_end` then says how."""
        waits = [asyncio.create_task(event.wait()) for event in (awaited, self.ended)]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for wait in waits:
                wait.cancel()
        if not awaited.is_set():  # Its answer may still be in the pipe.
            await within(_EXIT_WAIT_SEC, self.exited)
            self.stdout.drain()
        return awaited.is_set()

    async def stop(self) -> None:
        """EOF, then SIGTERM, then SIGKILL: a hard kill leaves containers running and caches locked."""
        try:
            self.stdin.flush()
            self.stdin.close()
            self.stdout.resume()
            await within(_EOF_GRACE_SEC, self.exited)
            self.terminate()
            # Its own children hold the output pipes until they are gone.
            await within(_TERM_GRACE_SEC, self.exited, self.stdout.closed, self._stderr.closed)
        finally:
            self._signal_group(signal.SIGKILL)
            self._process.kill()  # It may have left the group.
            self.stdout.close()
            self._stderr.close()
            self._watcher.communicate()

    def _signal_group(self, number: signal.Signals) -> None:
        # The group's id is ours until the watcher is reaped. macOS refuses a group that has only zombies.
        if self._watcher.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._watcher.pid, number)

    def _take_stderr(self, data: bytes) -> None:
        self._errors.feed(data, time.monotonic())
        with contextlib.suppress(OSError):  # Nobody may be reading ours.
            while self._shares_stderr and data:
                data = data[os.write(2, data) :]

    def _take_line(self, line: bytes | Oversized) -> None:
        if isinstance(line, Oversized) or _BATCH_OR_MESSAGE.match(line):
            self._message_time = time.monotonic()
        else:
            self._strays.feed(line + b"\n", time.monotonic())
        if isinstance(line, bytes) and not line.isascii():
            self._check_utf8(line)
        self._on_line(line)

    def _recent_since(self) -> float:
        """What a program printed and then outlived did not end it. Until it is up, everything counts."""
        end = self._exit_time or time.monotonic()
        was_up = self._message_time > self._start_time or end - self._start_time > _START_SEC
        if not (was_up and self.ended.is_set()):
            return -math.inf
        return max(end - _LAST_MOMENTS_SEC, min(end, self._message_time) - _WORKED_ON_SEC)

    def _await_exit(self, loop: asyncio.AbstractEventLoop) -> None:
        self._process.wait()
        self._exit_time = time.monotonic()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(self.exited.set)
            loop.call_soon_threadsafe(self.ended.set)


class EarlyProcess:
    """A program that is started now, for the first `Child` with the very same launch.

    An engine is to keep open some descriptors that do not exist yet. So it inherits a socket, in which they
    are later left unread. That keeps them open for just as long.
    """

    def __init__(self, argv: Sequence[str], cwd: Path, env: Mapping[str, str], role: str) -> None:
        self._program, self._role = (argv, cwd, env), role
        self._socket: socket.socket | None = None
        # If it fails, that child will try again, and report it.
        with contextlib.suppress(SpawnError, OSError), contextlib.ExitStack() as childs_end:
            inherited: tuple[int, ...] = ()
            if role == "engine":
                self._socket, theirs = socket.socketpair()
                inherited = (childs_end.enter_context(theirs).fileno(),)
            self._spawned = _spawn(argv, cwd, env, inherited)
            _started_early[_launch(argv, cwd, env)] = self

    def take(self, inherited_fds: tuple[int, ...]) -> _Spawned:
        if self._socket and inherited_fds:
            with contextlib.suppress(OSError):  # It has ended already.
                socket.send_fds(self._socket, [b"."], inherited_fds)
        return self._spawned

    async def aclose(self) -> None:
        """Stops it, unless a child has taken it."""
        if self._socket:
            self._socket.close()
        if _started_early.get(_launch(*self._program)) is self:
            role = self._role
            await Child(*self._program, EDGE_BYTES, lambda _: None, (), role, role == "server").stop()


def _launch(argv: Sequence[str], cwd: Path, env: Mapping[str, str]) -> object:
    return tuple(argv), cwd, frozenset(env.items())


async def output_of(script: str, cwd: Path, env: Mapping[str, str], seconds: float, max_bytes: int) -> bytes:
    """What a shell command prints. It may be a secret, so it is neither traced nor quoted in a SpawnError."""
    watcher, process, (stdin, stdout, stderr) = _spawn(("/bin/sh", "-c", script), cwd, env, ())
    os.close(stdin)
    output = bytearray()

    def end_group() -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(watcher.pid, signal.SIGKILL)
        process.kill()

    def take(data: bytes) -> None:
        output.extend(data)
        if len(output) > max_bytes:
            printed.pause()
            end_group()

    printed, errors = ByteReader(stdout, take), ByteReader(stderr, lambda _: None)
    try:
        async with asyncio.timeout(seconds):
            status = await asyncio.to_thread(process.wait)
        if len(output) <= max_bytes:
            printed.drain()
    except TimeoutError:
        raise SpawnError(f"it did not finish within {seconds:g} s") from None
    finally:
        if process.returncode is None:
            end_group()
        watcher.kill()  # What a finished command leaves, such as an agent for its keys, may stay.
        watcher.communicate()
        printed.close()
        errors.close()
    if len(output) > max_bytes:
        raise SpawnError(f"it printed more than {max_bytes} bytes")
    if status:
        raise SpawnError(f"it exited with status {128 - status if status < 0 else status}")
    return bytes(output)


def _spawn(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], inherited_fds: tuple[int, ...]
) -> _Spawned:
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
            with descriptors.usual_limit() as before_exec:
                process = subprocess.Popen(
                    [program, *argv[1:]],
                    stdin=theirs[0],
                    stdout=theirs[1],
                    stderr=theirs[2],
                    cwd=cwd,
                    env=env,
                    pass_fds=inherited_fds,
                    process_group=watcher.pid,
                    preexec_fn=before_exec,
                )
        except (OSError, ValueError) as error:
            failed = f"command {argv[0]!r} could not be started"
            if shortage := descriptors.shortage(error):
                raise _Shortage(f"{failed}: {shortage}") from None
            raise SpawnError(f"{failed}: {error}") from None
        on_failure.pop_all()
    return watcher, process, ours
