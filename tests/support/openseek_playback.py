"""A stand-in engine that plays recordings of `openseek serve`, one recorded process for each start.

A recording is a folder. For process N it has N.argv.json, and any of N.stdin.jsonl, N.stdout.jsonl and
N.stderr.txt. Its sessionK.jsonl files are the engine's logs. The recorded workspace is /project.

Each line of stdout waits for the command that caused it, and for its items to be in the session log. File
tools and calls to the hub really run, but their results are the recorded ones. Shell commands do not run.
"""

import asyncio
import json
import os
import shlex
import sys
from collections import deque
from contextlib import suppress
from datetime import datetime
from pathlib import Path

if __name__ == "__main__":  # It runs without `site`.
    sys.path += [str(Path(__file__).parents[2] / folder) for folder in ("", "adapters")]

from tests.support.openseek_simulator.mcp_client import McpClient
from tests.support.openseek_simulator.mcp_config import load_mcp_config
from tests.support.openseek_simulator.stdin import Stdin
from tests.support.openseek_simulator.workspace import FILE_TOOLS
from trunkline_openseek.log_file import LogFile, log_path

COMMANDS = ("prompt", "steer", "cancel", "compact", "goal")
NO_TEXT = 'expected a string "text" field'
LONGEST_PAUSE_SEC = 0.05


def playback(world, *processes):
    """The flags that make these processes, each a recording's folder and a number, the engine."""
    playlist = world.write_json("playlist.json", [[str(folder), number] for folder, number in processes])
    return [
        "--engine",
        "openseek",
        "--engine-command",
        shlex.join([sys.executable, "-IS", __file__, playlist]),
    ]


def unplayed(world):
    return json.loads((world.root / "playlist.json").read_text())


def flag(argv, name):
    return argv[argv.index(name) + 1]


def emit(**event):
    print(json.dumps(event), flush=True)


class Player:
    def __init__(self, folder, number, argv):
        self.argv = argv
        self.workspace = Path(flag(argv, "--dir"))
        recorded_argv = json.loads((folder / f"{number}.argv.json").read_text())
        if ("--approval" in argv) != ("--approval" in recorded_argv):
            sys.exit(f"error: playback of {folder.name} {number} was started with other flags")
        stderr = folder / f"{number}.stderr.txt"
        self.stderr = stderr.read_text() if stderr.exists() else ""
        # The adapter's probe is answered when it comes, like any other bad command.
        self.lines = [it for it in self.read(folder / f"{number}.stdout.jsonl") if it.get("error") != NO_TEXT]
        stdin = self.read(folder / f"{number}.stdin.jsonl")
        self.expected = deque(it["command"] for it in stdin if "content" not in it)
        self.heard = asyncio.Queue()

        session = flag(argv, "--session")
        self.log = LogFile(log_path(self.workspace / flag(argv, "--session-root"), session), session)
        played = len(list(self.log.load()))
        self.items = deque()
        for path in folder.glob("session*.jsonl"):
            header, *records = self.read(path)
            if header["id"] == flag(recorded_argv, "--session"):
                self.items.extend(record["item"] for record in records[played:])

        self.working = self.unprompted = self.torn = False
        self.calls = deque()
        self.hub_tools = []
        self.hub = self.hub_call = self.listening = None

    def read(self, path):
        values = []
        for line in path.read_text().split("\n") if path.exists() else ():
            with suppress(ValueError):  # A torn line.
                values.append(json.loads(line.replace("/project", str(self.workspace))))
        return values

    async def play(self):
        if self.lines:
            await self.connect()
            self.listening = asyncio.create_task(self.listen())
            await self.play_lines()
        if self.stderr and not self.working and "prompt" in self.expected:
            await self.hear("prompt")
        if self.stderr or self.working:
            sys.stderr.write(self.stderr)
            return 1
        if not self.torn:
            await self.listening
        return 0

    async def connect(self):
        config = load_mcp_config(flag(self.argv, "--mcp-config"), expand=False)["hub"]
        self.hub = await McpClient.spawn(config, self.workspace, lambda: None)
        await self.hub.handshake(discover_first=False)
        await self.hub.list_tools()
        if self.lines[0]["event"] == "mcp_tools_registered":
            self.hub_tools = self.lines[0]["names"]
            emit(**self.lines.pop(0))

    async def listen(self):
        async for line in Stdin().open():
            command = json.loads(line)
            if command["command"] not in COMMANDS:
                emit(event="command_error", error=f"unknown command: {command['command']}")
            elif command["command"] == "prompt" and "text" not in command:
                emit(event="command_error", error=NO_TEXT)
            else:
                self.heard.put_nowait(command["command"])
        self.heard.put_nowait(None)

    async def hear(self, name):
        """Wait for each recorded command, up to the next of this name."""
        while name in self.expected:
            wanted = self.expected.popleft()
            while (heard := await self.heard.get()) != wanted:
                if heard is None:
                    os._exit(0)
            if wanted == name:
                return

    async def play_lines(self):
        before = None
        for line in self.lines:
            now = datetime.fromisoformat(line["timestamp"]) if "timestamp" in line else None
            await self.wait_for_cause(line)
            await asyncio.sleep(min((now - before).total_seconds(), LONGEST_PAUSE_SEC) if before else 0.002)
            before = now
            self.log_ahead_of(line)
            emit(**line)
            if line["event"] == "usage" and self.items and self.items[0]["kind"] == "assistant":
                self.calls = deque(self.items[0]["payload"]["tool_calls"])
                self.log_through("assistant")
                self.run_next_call()
            elif "tool_call_id" in line:
                self.run_next_call()

    async def wait_for_cause(self, line):
        match line:
            case {"event": "goal_reminder" | "agent_step" | "agent_aborted"} if not self.working:
                if not self.unprompted:
                    await self.hear("prompt")
                self.working, self.unprompted = True, False
                if line["event"] != "agent_aborted":
                    self.log_through("user")
            case {"event": "compaction_started" | "compaction_failed"} if not self.working:
                await self.hear("compact")
                self.working = True
            case {"event": "goal_updated"} if not self.working:
                await self.hear("goal")
            case {"event": "goal_continue"}:
                self.unprompted = True
            case {"event": "steer_applied", "kind": "prompt"}:
                await self.hear("steer")
            case {"event": "tool_result"} if self.hub_call:
                await self.hub_call
            case {"event": "command_error", "error": error} if error.startswith("command stream: "):
                while self.expected:
                    await self.hear(self.expected[0])
                self.listening.cancel()
                self.torn = True
        if line["event"] == "agent_aborted" or line.get("error") == "cancelled":
            await self.hear("cancel")

    def log_ahead_of(self, line):
        match line["event"]:
            case "tool_result" | "tool_call_decode_error":
                self.log_through("tool_result", tool_call_id=line["tool_call_id"])
            case "steer_applied" | "goal_check" | "goal_reminder" | "background_notice":
                is_users = line.get("kind") == "prompt"
                self.log_through("user" if is_users else "runtime_notice")
            case "goal_updated" | "goal_blocked":
                while self.items and self.items[0]["kind"] == "runtime_notice":
                    self.log_through("runtime_notice")
            case "auto_compaction_finished":
                self.log_through("summary")
            case "compaction_finished":
                self.log_through("summary")
                self.working = False
            case "agent_finished" | "turn_failed" | "max_steps_exhausted" | "context_yield":
                self.log_through("terminal")
                self.working = False
            case "agent_aborted" | "compaction_failed":  # Neither leaves an item.
                self.working = False

    def log_through(self, kind, **fields):
        while self.items:
            item = self.items.popleft()
            self.log.append(item["kind"], item["payload"])
            if item["kind"] == kind and fields.items() <= item["payload"].items():
                return

    def run_next_call(self):
        self.hub_call = None
        if not self.calls:
            return
        call = self.calls.popleft()
        with suppress(OSError, ValueError):  # Then it failed in the recording too.
            arguments = json.loads(call["arguments"])
            if call["name"] in FILE_TOOLS:
                FILE_TOOLS[call["name"]](self.workspace, arguments)
            elif call["name"] in self.hub_tools:
                params = {"name": call["name"].removeprefix("mcp__hub__"), "arguments": arguments}
                self.hub_call = asyncio.create_task(self.hub.request("tools/call", params))


async def main(playlist, *argv):
    processes = json.loads(Path(playlist).read_text())
    if not processes:
        sys.exit("error: playback has no process left")
    (folder, number), *rest = processes
    Path(playlist).write_text(json.dumps(rest))
    status = await Player(Path(folder), number, argv).play()
    sys.stderr.flush()
    os._exit(status)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
