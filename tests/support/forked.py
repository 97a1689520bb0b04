"""Starts Trunkline's commands by forking an interpreter that has imported them, which is most of their cost.

Each is a real process, with its own pid, environment, folder, signals and pipes. It cannot show what is
imported when, and inherits no limits from the test, so a test of those sets `world.is_cold`.
"""

import asyncio
import atexit
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

from tests.support import linux

LONGEST_LINE = 2**25
_READ_BY_PYTHON_AT_START = ("PYTHON", "LC_", "LANG", "TZ")


def can_start(argv, env):
    is_ours = Path(argv[0]) in map(Path(sys.executable).with_name, ("trunkline", "trunkline-openseek"))
    return is_ours and not any(
        name.startswith(_READ_BY_PYTHON_AT_START) for name, _ in env.items() - linux.ENV.items()
    )


@cache
def _fork_server():
    ours, theirs = socket.socketpair()
    program = Path(__file__).with_name("fork_server.py")
    env = {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_")} | linux.ENV
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", program], stdin=theirs, stdout=-1, stderr=-1, env=env
        )
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours, process


def _fork(argv, stdio, env, cwd):
    """Returns the pid, and a socket that will bring the exit status."""
    requests, server = _fork_server()
    reports, theirs = socket.socketpair()
    command = {"argv": list(map(os.fspath, argv)), "env": env, "cwd": str(cwd)}
    line = b""
    with contextlib.suppress(ConnectionError):
        with theirs:
            socket.send_fds(requests, [b"."], [theirs.fileno(), *stdio])
        reports.sendall(json.dumps(command, default=os.fspath).encode() + b"\n")
        with reports.makefile("rb", buffering=0) as lines:
            line = lines.readline()
    assert line, f"The fork server ended: {server.communicate()[1].decode()}"
    return int(line), reports


def run(argv, *, env, cwd, input):
    """Like `subprocess.run` with `capture_output` and `text`."""
    (stdin, feed), (output, stdout) = os.pipe(), os.pipe()

    def write():
        with contextlib.suppress(BrokenPipeError), open(feed, "w") as file:
            file.write(input or "")

    threading.Thread(target=write, daemon=True).start()
    with tempfile.TemporaryFile("w+") as errors, open(output) as printed:
        pid, reports = _fork(argv, (stdin, stdout, errors.fileno()), env, cwd)
        os.close(stdin)
        os.close(stdout)
        with reports:
            try:
                text, status = printed.read(), int(reports.recv(16))
            except BaseException:  # The test has timed out.
                os.kill(pid, signal.SIGKILL)
                raise
        errors.seek(0)
        return subprocess.CompletedProcess(argv, status, text, errors.read())


async def pipes():
    """The descriptors for a gateway to read and to write, and the streams at their other ends."""
    loop = asyncio.get_running_loop()
    (incoming, feed), (output, outgoing) = os.pipe(), os.pipe()
    reader = asyncio.StreamReader(limit=LONGEST_LINE)
    feed, output = os.fdopen(feed, "wb", 0), os.fdopen(output, "rb", 0)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), output)
    transport, protocol = await loop.connect_write_pipe(lambda: asyncio.StreamReaderProtocol(None), feed)
    return (incoming, outgoing), asyncio.StreamWriter(transport, protocol, None, loop), reader


class Process:
    """Like `asyncio.subprocess.Process`."""

    def __init__(self, pid, reports, stdin, stdout):
        self.pid, self.stdin, self.stdout = pid, stdin, stdout
        self.returncode = None
        self._ended = asyncio.create_task(self._read_status(reports))

    @classmethod
    async def start(cls, argv, *, env, cwd, stderr):
        fds, stdin, stdout = await pipes()
        try:
            return cls(*_fork(argv, (*fds, stderr.fileno()), env, cwd), stdin, stdout)
        finally:
            for fd in fds:
                os.close(fd)

    async def wait(self):
        await asyncio.shield(self._ended)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def _read_status(self, reports):
        with reports:
            reports.setblocking(False)
            self.returncode = int(await asyncio.get_running_loop().sock_recv(reports, 16))
