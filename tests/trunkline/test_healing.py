"""A gateway goes on when its folders, its descriptors or its terminal are taken from it."""

import asyncio
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import httpx2
import psutil
import pytest

from tests.support.editor import Failed
from tests.support.mcp_clients import LEGACY
from tests.support.world import ALLOW_ALL, TRUNKLINE, editors_server, full, mcp, server, until
from trunkline.app import Options, open_gateway
from trunkline.cli import hosting, status
from trunkline.control import client as control
from trunkline.wire.posix.scratch import Scratch

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it changes another process's limits")


@pytest.fixture
def temp(world, monkeypatch):
    """A temp folder of the test's own, short enough for sockets."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        world.env["TMPDIR"] = folder
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)


def clean(temp, *, takes_the_path):
    [folder] = temp.glob("trunkline-*")
    aside = folder.rename(temp / "aside")
    if takes_the_path:
        folder.symlink_to(aside)
    shutil.rmtree(aside)
    if takes_the_path:
        aside.mkdir()
    return aside


@pytest.mark.parametrize("is_taken", [True, full(False)])
async def test_sessions_and_status_outlive_a_cleaned_temp_folder(world, launch, temp, monkeypatch, is_taken):
    script = {"go": [mcp("files__echo", text="heard"), {"text": "{result}"}]}
    editor = await launch(*world.simulator(script), *world.config(ALLOW_ALL))
    thread = await editor.open(editors_server())
    await thread.prompt("go")
    editor.process.send_signal(signal.SIGSTOP)
    strangers = clean(temp, takes_the_path=is_taken)
    for engine in editor.family()[0].children():
        if "--mcp-config" in engine.cmdline():
            engine.kill()
    editor.process.send_signal(signal.SIGCONT)
    await until(lambda: "killed by signal 9" in editor.stderr())

    for it in (thread, await editor.open(editors_server())):
        assert "heard" in await it.prompt("go")
    assert world.ran() == ["echo"] * 3
    link = world.state / "gateways" / str(editor.process.pid)
    link.unlink()
    await until(link.is_socket)
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.state))
    assert [len(it["sessions"]) for it in await control.statuses()] == [2]
    await editor.close()
    assert [it.is_symlink() for it in temp.glob("trunkline-*")] == [True] * is_taken
    assert not list(strangers.glob("*"))


@pytest.mark.parametrize("stranger", ["open to all", "another user's", "a file"])
def test_a_path_that_another_has_taken_is_neither_used_nor_removed(temp, stranger):
    if stranger == "another user's" and os.geteuid():
        pytest.skip("only root can give a folder away")
    with closing(Scratch()) as scratch, scratch.subfolder() as folder:
        shutil.rmtree(taken := scratch.path())
        taken.touch() if stranger == "a file" else taken.mkdir(0o700)
        os.chown(taken, 1, 1) if stranger == "another user's" else taken.chmod(0o777)
        assert folder().parent == scratch.path() != taken
        assert scratch.path().stat().st_mode & 0o777 == 0o700
    assert list(temp.iterdir()) == [taken]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_an_engine_does_not_connect_in_another_users_folder(temp):
    from trunkline_mcp.front import shim

    os.chown(temp, 1, 1)
    done = subprocess.run([sys.executable, "-IS", shim.__file__, temp / "hub"], capture_output=True, env={})
    assert b"belongs to another user" in done.stderr


@on_linux
@pytest.mark.full
async def test_a_client_is_removed_with_no_working_folder_and_no_descriptors(world, serve):
    clients = {name: {"token": f"{name}s-long-token"} for name in ("ann", "bob")}
    gateway = await serve("http", {"files": server()}, "--log-level", "info", clients=clients)
    await (await gateway.connect(LEGACY, token="anns-long-token")).call("files__echo")
    world.project.rename(world.root / "old")
    shutil.rmtree(world.root / "old")
    world.project.mkdir()
    process = psutil.Process(gateway.process.pid)
    before, taken = process.rlimit(psutil.RLIMIT_NOFILE), os.listdir(f"/proc/{process.pid}/fd")
    first_free = min(set(range(len(taken) + 1)) - set(map(int, taken)))
    process.rlimit(psutil.RLIMIT_NOFILE, (first_free, before[1]))
    world.config({"mcpServers": {"files": server()}, "clients": {"bob": clients["bob"]}})
    await until(lambda: "the config has changed" in gateway.log.read_text())
    process.rlimit(psutil.RLIMIT_NOFILE, before)
    async with httpx2.AsyncClient(trust_env=False) as http:
        refused = await http.post(gateway.url, json={}, headers={"authorization": "Bearer anns-long-token"})
    assert refused.status_code == 401
    assert not (await (await gateway.connect(LEGACY, token="bobs-long-token")).call("files__echo")).get(
        "isError"
    )
    assert json.loads((await asyncio.to_thread(world.cli, "status", "--json")).stdout)["cwd"] == str(
        world.project
    )


async def test_a_task_that_fails_is_shown_and_started_again(world, monkeypatch, capsys):
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.state))
    starts = []

    async def broken():
        starts.append(None)
        raise OSError("no luck")

    async with open_gateway(Options()) as gateway:
        gateway.live.follow = broken
        async with hosting.operator_access(gateway, "test"):
            await until(lambda: len(starts) > 1)
            await asyncio.to_thread(status.show_status, False)
            [found] = await control.statuses()
    assert found["failingTasks"] == {"watching the config": "OSError('no luck')"}
    assert "failing, watching the config: OSError('no luck')" in capsys.readouterr().out


_SPAWN = """
import asyncio, os, pathlib, resource, sys
from trunkline.wire.posix import descriptors, process

async def limit_of_child():
    lines = []
    child = process.Child(["/bin/sh", "-c", "ulimit -Sn"], pathlib.Path("/"), {}, 100, lines.append)
    await child.stdout.closed.wait()
    await child.stop()
    return int(lines[0])

async def main():
    seen = [await limit_of_child()]
    held = [os.dup(1) for _ in range(300)]
    seen += [await limit_of_child(), resource.getrlimit(resource.RLIMIT_NOFILE)[0]]
    while not descriptors.lack_of(5):
        held.append(os.dup(1))
    try:
        await limit_of_child()
    except process.SpawnError as error:
        print(*seen, error.with_cure("Install it."))

resource.setrlimit(resource.RLIMIT_NOFILE, (256, 512))
with descriptors.raised_limit():
    asyncio.run(main())
"""


def test_the_limit_is_raised_but_not_for_children_and_a_shortage_is_named():
    said = subprocess.run(
        [sys.executable, "-c", _SPAWN], stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    assert said.startswith("256 256 512 ")
    assert ("out of file descriptors (its limit is 512)" in said, "Install" in said) == (True, False)


@on_linux
@pytest.mark.full
async def test_a_session_that_lacks_descriptors_says_so(world, launch):
    given = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, given[1]))
    try:
        editor = await launch(*world.simulator({"go": [{"text": "hi"}]}))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, given)
    await (await editor.open()).prompt("go")
    gateway, *children = editor.family()
    raised = gateway.rlimit(psutil.RLIMIT_NOFILE)
    [engine] = [it for it in children if "--mcp-config" in it.cmdline()]
    assert raised[0] > engine.rlimit(psutil.RLIMIT_NOFILE)[0] == 256
    gateway.rlimit(psutil.RLIMIT_NOFILE, (gateway.num_fds(), raised[1]))
    with pytest.raises(Failed, match="out of file descriptors"):
        await editor.open()
    gateway.rlimit(psutil.RLIMIT_NOFILE, raised)
    assert await (await editor.open()).prompt("go") == "hi"


@pytest.mark.parametrize("command", [("mcp", "--http", "0"), full(("ui", "--no-browser"))])
async def test_under_nohup_a_hangup_stays_ignored(world, command):
    process = await asyncio.create_subprocess_exec(
        *("nohup", TRUNKLINE, *command),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=world.env | {"TRUNKLINE_CLIENT_TOKEN": "needed-off-linux"},
    )
    try:
        address = (await process.stdout.readline()).decode().partition("http://")[2].partition("/")[0]
        async with httpx2.AsyncClient(base_url=f"http://{address}", trust_env=False, timeout=30) as http:
            for _ in range(3):
                assert (await http.get("/healthz" if "mcp" in command else "/")).status_code == 200
                process.send_signal(signal.SIGHUP)
            if "mcp" in command:
                assert (await http.get("/readyz")).json()["status"] != "closing"
        if sys.platform == "linux":
            ignored = Path(f"/proc/{process.pid}/status").read_text().partition("SigIgn:")[2].split()[0]
            assert int(ignored, 16) & 1 << signal.SIGHUP - 1
    finally:
        process.terminate()
    assert await process.wait() == 0
