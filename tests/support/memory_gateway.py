"""A gateway and its ACP front in the test's own process, with its engine and its servers in memory."""

import asyncio
import contextlib
import logging
import os
import shlex
from pathlib import Path

from tests.support import forked, memory_engine, memory_server
from tests.support.editor import Editor
from trunkline import plugins
from trunkline.app import Options, open_gateway
from trunkline.interfaces.channel import open_channel
from trunkline.redaction import REDACTOR, Redactor

_PLUGINS = {
    ("engines", "memory"): memory_engine.MemoryEngine,
    ("tools", "endpoint"): memory_engine.serve_endpoint,
    ("tools", "connect"): memory_server.connect,
}


@contextlib.contextmanager
def as_the_gateways_process(world, monkeypatch):
    """Gives this process the world's folders and log, the plugins in memory, and no known secrets."""
    for name in [name for name in os.environ if name.startswith("TRUNKLINE_")]:
        monkeypatch.delenv(name)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(world.root)
    load, names = plugins.load, plugins.names
    monkeypatch.setattr(plugins, "load", lambda *key: _PLUGINS.get(key) or load(*key))
    monkeypatch.setattr(plugins, "names", lambda it: names(it) | {name for of, name in _PLUGINS if of == it})
    monkeypatch.setattr(REDACTOR, "__dict__", vars(Redactor()))
    with contextlib.closing(logging.FileHandler(world.root / "stderr.log")) as handler:
        logging.root.addHandler(handler)
        try:
            yield
        finally:
            logging.root.removeHandler(handler)


class _Task:
    """What an `Editor` uses of a process."""

    def __init__(self, serving, stdin, stdout):
        self.stdin, self.stdout, self.returncode = stdin, stdout, None
        self._task = asyncio.create_task(serving)

    async def wait(self):
        await self._task
        self.returncode = 0
        return self.returncode


class MemoryEditor(Editor):
    @classmethod
    async def start(cls, world, script, settings):
        engine = ["true", world.write_json("script.json", script), str(world.root / "model.log")]
        config = Path(world.write_json("config.json", settings))
        options = Options("memory", shlex.join(engine), config_files=(config,), record=world.records)
        descriptors, stdin, stdout = await forked.pipes()

        async def serve():
            async with open_gateway(options) as gateway, open_channel(descriptors, gateway.limits) as channel:
                await plugins.load("fronts", "acp")(gateway, channel)

        return cls(world, _Task(serve(), stdin, stdout))

    def family(self):
        return []
