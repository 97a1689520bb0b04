"""A client of `trunkline openseek serve` that checks every line, and the turns' endings when it closes."""

import asyncio
import json

from tests.support.world import TRUNKLINE, family_of, living, read_lines, until
from trunkline.events.laws import check_laws
from trunkline_openseek import wire

ENDINGS = ("agent_finished", "agent_aborted", "turn_failed", "max_steps_exhausted", "context_yield")


def named(lines, *events):
    return [line for line in lines if line["event"] in events]


def names(lines):
    return [line["event"] for line in lines]


def text_of(lines):
    return "".join(line["content"] for line in named(lines, "assistant_delta"))


class OpenseekUi:
    def __init__(self, world, process):
        self.world = world
        self.process = process
        self.lines = []
        self.allows = None
        """The answer to each request for approval. With None, the test answers."""
        self.reading = asyncio.Event()
        self.reading.set()
        self._taken = 0
        self._reader = asyncio.create_task(self._read())

    @classmethod
    async def start(cls, world, *flags, command=(TRUNKLINE, "openseek", "serve"), env=None):
        """Runs in the world's project. Give `--approval ask` to be asked, and `--session` to get a log."""
        program, *arguments = *command, "--record", str(world.records), *flags
        return cls(world, await world.spawn(*arguments, program=program, env=env))

    def write(self, line):
        self.process.stdin.write(line + b"\n")

    def send(self, command, **fields):
        self.write(json.dumps({"command": command, **fields}).encode())

    async def read_to(self, *events):
        """The lines not yet taken, up to and with the next one of these events."""
        await until(lambda: named(self.lines[self._taken :], *events) or self._reader.done())
        if self._reader.done():
            self._reader.result()
        fresh = self.lines[self._taken :]
        assert named(fresh, *events), f"no {events} in {fresh}\n{self.stderr()}"
        count = next(place for place, line in enumerate(fresh, 1) if line["event"] in events)
        self._taken += count
        return fresh[:count]

    async def next(self, *events):
        return (await self.read_to(*events))[-1]

    async def finish(self):
        return await self.read_to(*ENDINGS)

    async def turn(self, text):
        self.send("prompt", text=text)
        return await self.finish()

    def log(self, session):
        """The items in a session's log."""
        path = self.world.project / f".openseek/sessions/{session}/openseek_session-{session}.jsonl"
        return [record["item"] for record in read_lines(path)[1:]]

    def stderr(self):
        return (self.world.root / "stderr.log").read_text()

    async def end_input(self):
        return await self.end_by(self.process.stdin.close)

    async def end_by(self, stop):
        """Returns the lines not yet taken, once every process has ended."""
        family = self._family()
        self.reading.set()
        stop()
        try:
            await until(lambda: not living(family))
        finally:
            for process in living(family):
                process.kill()
        await self._reader
        return self.lines[self._taken :]

    async def close(self):
        """Cancel and close stdin. Every turn must have had one ending, and every stream must be lawful."""
        if self.process.returncode is None and not self.process.stdin.is_closing():
            self.send("cancel")
        await self.end_input()
        assert await self.process.wait() == 0, self.stderr()
        assert "Traceback" not in self.stderr(), self.stderr()
        marks = [it["event"] in ENDINGS for it in self.lines if it["event"] in ENDINGS or it.get("step") == 1]
        assert marks == [False, True] * (len(marks) // 2)
        for stream in self.world.streams():
            check_laws(stream)

    def _family(self):
        return family_of(self.process)

    async def _read(self):
        while await self.reading.wait() and (text := await self.process.stdout.readline()):
            line = json.loads(text)
            assert wire.read(line), f"openseek's reader would skip {line}"
            self.lines.append(line)
            if line["event"] == "approval_requested" and self.allows is not None:
                self.send("approval", id=line["id"], allow=self.allows)
