"""Imports Trunkline once, and forks a `trunkline` process for each request on stdin. See `forked.py`.

A request is one byte with four descriptors: a socket, and the child's stdin, stdout and stderr. The socket
brings a line of JSON with the command, and takes two lines back: the pid, and later the exit status.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
import threading

import pydantic

from trunkline.config.secrets import secrets_in
from trunkline.redaction import REDACTOR

PACKAGES = ("trunkline", "trunkline_acp", "trunkline_events", "trunkline_mcp", "trunkline_openseek")
PACKAGES += ("trunkline_symphony",)
# Programs that run when imported, and parts that are heavy and seldom used.
LEFT_OUT = ("__main__", ".demo", ".postgres", ".telemetry.", ".oauth.login", ".oauth.steps")
LEFT_OUT += (".oauth.consent", ".oauth.team.")
LIBRARIES = ("anyio._backends._asyncio", "uvloop", "encodings.idna", "concurrent.futures.thread", "tomllib")


def import_everything():
    names = list(LIBRARIES)
    for package in PACKAGES:
        names += (
            it.name for it in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")
        )
    for name in names:
        if not any(part in name for part in LEFT_OUT):
            importlib.import_module(name)
    build_validators(pydantic.BaseModel)
    sys.modules["trunkline.plugins"].names("engines")  # It reads every package's metadata, once.


def build_validators(base):
    """Trunkline leaves each until its first use."""
    for model in base.__subclasses__():
        if model.__module__.startswith("trunkline"):
            model.model_rebuild(raise_errors=False)
        build_validators(model)


def serve():
    """Returns only in a child, with its command and its three descriptors."""
    requests, (woken, waker) = socket.socket(fileno=0), socket.socketpair()
    waker.setblocking(False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker.fileno())
    children = {}
    while True:
        if woken in select.select([requests, woken], [], [])[0]:
            woken.recv(4096)
            while children and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                with children.pop(ended[0]) as reports:
                    report(reports, os.waitstatus_to_exitcode(ended[1]))
            continue
        _, fds, _, _ = socket.recv_fds(requests, 1, 4)
        if not fds:
            sys.exit()
        reports, stdio = socket.socket(fileno=fds[0]), fds[1:]
        with reports.makefile() as lines:
            command = json.loads(lines.readline())
        if (pid := os.fork()) == 0:
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for ours in (requests, woken, waker, reports, *children.values()):
                ours.close()
            return command, stdio
        children[pid] = reports
        report(reports, pid)
        for fd in stdio:
            os.close(fd)


def report(reports, number):
    try:
        reports.sendall(b"%d\n" % number)
    except OSError:  # The test is over.
        return


def become(command, stdio):
    for target, fd in enumerate(stdio):
        os.dup2(fd, target)
        os.close(fd)
    os.chdir(command["cwd"])
    os.environ.update(command["env"])
    REDACTOR.add(secrets_in(os.environ))  # As its module does when it is imported.
    sys.argv = command["argv"]
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as ending:
        if isinstance(ending.code, str):
            raise
        # All that an interpreter does at its exit, but for freeing every module, which takes the longest.
        threading._shutdown()
        atexit._run_exitfuncs()
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(ending.code or 0)


if __name__ == "__main__":
    gc.disable()
    import_everything()
    gc.freeze()
    gc.enable()
    become(*serve())
