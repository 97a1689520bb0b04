"""A test's folders, and the programs that it can start in them."""

import asyncio
import contextlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import forked, linux

BIN = Path(sys.executable).parent
TRUNKLINE = str(BIN / "trunkline")
SERVER = str(Path(__file__).with_name("server.py"))
SIMULATOR = [sys.executable, "-IS", str(Path(__file__).with_name("openseek_simulator"))]
ALLOW_ALL = {"rules": [{"tool": "*", "action": "allow"}]}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def full(*values):
    """One more case of a test, which only `make conformance` has the time for."""
    return pytest.param(*values, marks=pytest.mark.full)


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        pause = 0.005
        while not (value := condition()):
            await asyncio.sleep(pause)
            pause = min(pause * 1.3, 0.04)  # Looking takes the CPU from what is awaited.
    return value


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def family_of(process):
    """A process and its descendants. It may have ended, and that may not have been reported yet."""
    try:
        parent = psutil.Process(process.pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def living(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_alive(process)]


def running(processes, word):
    """Those with this word in their command line. Any of them may end while it is looked at."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if word in process.cmdline():
                found.append(process)
    return found


def server(*flags, **settings):
    """A config entry for the test server."""
    return {"command": sys.executable, "args": ["-IS", SERVER, *flags], **settings}


def editors_server(name="files", *flags):
    return {"name": name, **server(*flags), "env": []}


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


def mcp(name, /, **arguments):
    """A simulator step that calls a hub tool."""
    return {"tool_calls": [{"mcp": name, "arguments": arguments}]}


def builtin(name, /, **arguments):
    """A step, for the simulator or the scripted model, that calls a tool by the engine's name for it."""
    return {"tool_calls": [{"id": "call_1", "name": name, "arguments": arguments}]}


class World:
    def __init__(self, root, *, is_cold=True):
        self.root = root
        self.project = root / "project"
        self.home = root / "home"
        self.records = root / "records"
        self.state = self.home / "trunkline"
        self.is_cold = is_cold
        """Whether each gateway is a new interpreter, which imports modules as it needs them, or a fork."""
        self.project.mkdir()
        self.home.mkdir()
        # Nothing else is inherited, so that no real key can send a test to a real provider.
        self.env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "TRUNKLINE_HOME": str(self.state),
            **linux.ENV,
        }

    def write_json(self, name, value):
        path = self.root / name
        path.write_text(json.dumps(value))
        return str(path)

    def config(self, settings, name="config.json"):
        return ["--config", self.write_json(name, settings)]

    def simulator(self, script, *flags, generation="B"):
        """The flags that make the openseek simulator the engine."""
        command = [
            *(*SIMULATOR, "--generation", generation),
            *("--script", self.write_json("script.json", script)),
            *("--model-log", str(self.root / "model.log"), *flags),
        ]
        return ["--engine", "openseek", "--engine-command", shlex.join(command)]

    async def spawn(self, *arguments, cwd=None, log=None, program=TRUNKLINE, env=None):
        """A gateway on pipes, whose stderr is added to `log`."""
        argv, env, cwd = [program, *arguments], self.env | (env or {}), cwd or self.project
        with open(log or self.root / "stderr.log", "ab") as stderr:
            if not self.is_cold and forked.can_start(argv, env):
                return await forked.Process.start(argv, env=env, cwd=cwd, stderr=stderr)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": forked.LONGEST_LINE}
            return await asyncio.create_subprocess_exec(*argv, env=env, cwd=cwd, stderr=stderr, **pipes)

    def events_engine(self, script):
        """The flags that make a scripted program of events the engine."""
        program = str(Path(__file__).with_name("events_engine.py"))
        command = [sys.executable, "-IS", program, self.write_json("script.json", script)]
        return ["--engine", "events", "--engine-command", shlex.join(command)]

    def model_steps(self):
        return read_lines(self.root / "model.log")

    def model_saw(self, role):
        """What the simulator's model was last given in messages of this role."""
        return [
            message["content"] for message in self.model_steps()[-1]["messages"] if message["role"] == role
        ]

    def server_log(self, what):
        return [entry for entry in read_lines(self.project / "server.log") if entry["what"] == what]

    def ran(self):
        return [entry["tool"] for entry in self.server_log("ran")]

    def cli(self, *arguments, **options):
        argv, options = (
            [TRUNKLINE, *arguments],
            {"env": self.env, "cwd": self.project, "input": "", **options},
        )
        if not self.is_cold and len(options) == 3 and forked.can_start(argv, options["env"]):
            done = forked.run(argv, **options)
        else:
            done = subprocess.run(argv, capture_output=True, text=True, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def listed(self, *arguments):
        done = self.cli(*arguments, "--json")
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.split("\n")[:-1]]

    def stored_bytes(self):
        return b"".join(path.read_bytes() for path in (self.state / "store").glob("trunkline.db*"))

    def release(self, name="go"):
        (self.project / name).touch()

    def streams(self):
        return [read_lines(path) for path in sorted(self.records.glob("*.jsonl"))]


def catalogue(count):
    """Tools that only a number and, for the last, a purpose tell apart."""
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    tools = [
        {"name": f"t{it:04}", "description": f"Handle item {it}.", "inputSchema": schema}
        for it in range(count)
    ]
    tools[-1]["description"] = "Get the weather forecast for a city."
    return tools
