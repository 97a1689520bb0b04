"""Runs a real MCP host without a terminal, for one prompt at a time."""

import contextlib
import copy
import json
import tomllib

from conformance.peers.families import HOSTS
from tests.support.model import ScriptedModel
from tests.support.model.requests import tools_of
from tests.support.world import family_of, living

TITLE = {"text": "A title"}


class Host:
    def __init__(self, world, family):
        self.world = world
        self.family = family
        self.model = family.model
        self.first_request = None
        """Of the latest launch. A tool that a host offers only later is one that its model starts without."""

    def call(self, server, tool, /, **arguments):
        """A step in which the model calls this tool, by the host's name for it."""
        return {"tool_calls": [{"name": self.family.tool_name(server, tool), "arguments": arguments}]}

    def tools(self):
        """The definitions in the first request, by name."""
        return {tool.full_name: tool.definition for tool in tools_of(self.first_request)}

    @contextlib.contextmanager
    def set_up(self, *flags):
        """Runs `trunkline setup`, and at the end requires `--undo` to give the user's files back."""
        original = self._saved()
        self._run_setup(*flags)
        written = self._saved()
        assert written != original
        yield
        used = self._saved()
        self._run_setup("--undo")
        for name, content in self._saved().items():
            if used[name] == written[name]:
                assert content == original[name], name
            else:  # The host has rewritten its file, as Claude Code does in each launch.
                read = tomllib.loads if name.endswith(".toml") else json.loads
                before, after = read(original[name].decode()), read(content.decode())
                assert all(after[key] == before[key] for key in self.family.files[name]), (before, after)

    def _saved(self):
        return {name: (self.world.home / name).read_bytes() for name in self.family.files}

    def _run_setup(self, *flags):
        """In the shell from which the user launches the host."""
        env = self.world.env | self.family.environment()
        done = self.world.cli("setup", self.family.name, *flags, "--write", env=env)
        assert done.returncode == 0, done.stdout + done.stderr

    @contextlib.contextmanager
    def at_its_best(self):
        """Within this, the host is told to wait for its servers. Afterwards that is left to `setup`."""
        plain = copy.deepcopy(self.family.files)
        self.family.wait_for_servers()
        self.family.prepare()
        yield
        self.family.files = plain
        self.family.prepare()

    async def run(self, *steps):
        """Writes the family's files, and launches the host."""
        self.family.prepare()
        return await self.launch(*steps)

    async def launch(self, *steps, flags=()):
        """Launches the host, whose model takes these steps. Returns what the model was told of each call."""
        earlier = len(self.model.requests)
        prompt = f"This is task {len(self.model.script)}."
        self.model.script[prompt] = [*steps, {"text": "Finished."}]
        program, *arguments = *self.family.host(prompt), *flags
        log = self.world.root / "host.log"
        process = await self.world.spawn(*arguments, program=program, env=self.family.environment(), log=log)
        try:
            printed, _ = await process.communicate(b"")
        finally:
            for each in living(family_of(process)):
                each.kill()
        assert (process.returncode, b"Finished." in printed) == (0, True), (printed, log.read_text())
        self.first_request = self.model.requests[earlier]
        return self.model.saw("tool")


def nameless(tools):
    return {name: it | {"name": None} for name, it in tools.items()}


@contextlib.contextmanager
def real_host(name, world):
    with ScriptedModel(aside=TITLE) as model:
        yield Host(world, HOSTS[name](world, model))
