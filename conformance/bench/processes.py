"""Starts a rival, weighs it, and ends it with all that it started."""

import resource
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE

import psutil

HERE = Path(__file__).parent
LONGEST_TURN_SEC = 120


def program(name, *arguments, python=sys.executable):
    return [str(python), str(HERE / "programs" / f"{name}.py"), *map(str, arguments)]


def echo_server(tools=1):
    return program("echo_server", tools)


def allow_many_sockets():
    """Whatever is started later inherits this limit."""
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def running(command, world, rounds=1):
    """A rival that hangs is killed, which fails the read that waits for it. A failure quotes its stderr."""
    with tempfile.TemporaryFile() as log:
        pipes = {"stdin": PIPE, "stdout": PIPE, "stderr": log}
        with psutil.Popen(command, env=world.env, cwd=world.project, **pipes) as process:
            watchdog = threading.Timer(LONGEST_TURN_SEC * rounds, _kill, [process])
            watchdog.start()
            try:
                yield process
            except Exception as error:
                log.seek(0)
                error.add_note(f"{command} wrote:\n{log.read()[-2000:].decode(errors='replace')}")
                raise
            finally:
                watchdog.cancel()
                _kill(process)


def resident_mb(gateway):
    """Of the gateway's own processes, which leaves out the echo server."""
    own = set(_family(gateway)) - set(echo_servers_under(gateway))
    return sum(it.memory_info().rss for it in own) / 1e6


def proportional_mb(process):
    """Of it and all that it started. A page that several processes share is divided among them."""
    return sum(it.memory_full_info().pss for it in _family(process)) / 1e6


def echo_servers_under(gateway):
    return [it for it in _family(gateway) if it.cmdline()[1:2] == echo_server()[1:2]]


def peak_mb(gateway):
    """The most that its main process has had resident. Only Linux keeps this figure."""
    status = Path(f"/proc/{gateway.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _family(process):
    return [process, *process.children(recursive=True)] if process.poll() is None else []


def _kill(process):
    for member in _family(process):
        with suppress(psutil.NoSuchProcess):
            member.kill()
