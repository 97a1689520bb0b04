"""A test's folders, and the programs that it can start in them."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

BIN = Path(sys.executable).parent
TRUNKLINE = str(BIN / "trunkline")
SERVER = str(Path(__file__).with_name("server.py"))
ALLOW_ALL = {"rules": [{"tool": "*", "action": "allow"}]}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="


def full(*values):
    """One more case of a test, which only `make conformance` has the time for."""
    return pytest.param(*values, marks=pytest.mark.full)


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.005)
    return value


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def living(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_alive(process)]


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
    def __init__(self, root):
        self.root = root
        self.project = root / "project"
        self.home = root / "home"
        self.records = root / "records"
        self.state = self.home / "trunkline"
        self.project.mkdir()
        self.home.mkdir()
        # Nothing else is inherited, so that no real key can send a test to a real provider.
        self.env = {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.home),
            "TRUNKLINE_HOME": str(self.state),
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
            *(sys.executable, "-m", "trunkline_openseek.simulator", "--generation", generation),
            *("--script", self.write_json("script.json", script)),
            *("--model-log", str(self.root / "model.log"), *flags),
        ]
        return ["--engine", "openseek", "--engine-command", shlex.join(command)]

    async def spawn(self, *arguments, cwd=None, log=None):
        """A gateway on pipes, whose stderr is added to `log`."""
        with open(log or self.root / "stderr.log", "ab") as stderr:
            return await asyncio.create_subprocess_exec(
                *(TRUNKLINE, *arguments),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                env=self.env,
                cwd=cwd or self.project,
                limit=2**25,
            )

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
        options = {"env": self.env, "cwd": self.project, "input": "", **options}
        done = subprocess.run([TRUNKLINE, *arguments], capture_output=True, text=True, **options)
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
