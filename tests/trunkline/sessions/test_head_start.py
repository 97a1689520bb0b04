"""The engine of an editor's first session is started before the gateway has loaded its sessions."""

import json
import os
import subprocess
import sys

import pytest

from tests.adapters.acp.engine.agents import agent
from tests.support.editor import Failed
from tests.support.world import living, running, until
from trunkline.wire.posix.locks import Locks
from trunkline.wire.posix.process import Child, EarlyProcess

# Runs the command, and notes in a file each import and each program that it starts.
WATCHED = """
import sys
notes = open("notes", "w", buffering=1)
sys.addaudithook(lambda event, given: event in ("import", "subprocess.Popen") and print(given[0], file=notes))
from trunkline.cli.main import main
main()
"""


@pytest.mark.full
@pytest.mark.parametrize("kind", ["acp", "symphony"])
def test_it_starts_once_and_before_the_events_are_imported(world, model, kind):
    flags = agent(world, {}) if kind == "acp" else ["--engine", kind]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": world.env, "cwd": world.project}
    requests = {"initialize": {"protocolVersion": 1}, "session/new": {"cwd": str(world.project)}}
    with subprocess.Popen([sys.executable, "-c", WATCHED, "acp", *flags], **options) as process:
        for method, params in requests.items():
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            os.write(process.stdin.fileno(), json.dumps(request).encode() + b"\n")
            assert "result" in json.loads(process.stdout.readline())
        noted = (world.project / "notes").read_text().splitlines()
    [place] = [place for place, it in enumerate(noted) if it.startswith("/") and it != "/bin/sh"]
    assert place < noted.index("trunkline.events.union")


@pytest.mark.full
async def test_it_is_stopped_if_the_session_is_refused(world, launch):
    editor = await launch(*agent(world, {"hi": [{"say": "Hello."}]}))
    with pytest.raises(Failed, match="additionalDirectories"):
        await editor.request("session/new", cwd=str(world.project), additionalDirectories=["nowhere"])
    await until(lambda: not running(living(editor.family()), "-IS"))
    assert await (await editor.open()).prompt("hi") == "Hello."


async def test_it_holds_the_lock_that_it_was_given_later_for_as_long_as_it_lives(tmp_path):
    launch, locks = (["cat"], tmp_path, os.environ), Locks(tmp_path)
    early, lock = EarlyProcess(*launch, "engine"), locks.take("engine")
    child = Child(*launch, 100, lambda line: None, (lock.fd,))
    await early.aclose()
    os.close(lock.fd)  # As the death of the gateway would.
    assert locks.is_held("engine")
    await child.stop()
    assert not locks.is_held("engine")
