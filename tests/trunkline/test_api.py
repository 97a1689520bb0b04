"""The Python API, and the examples in docs/python.md."""

import asyncio
import configparser
import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.support.postgres import sql
from tests.support.world import ALLOW_ALL, full, living, mcp, server, tool, until
from trunkline.api import CommandRefused, ConfigError, DecisionRefused, commands, events, open_gateway
from trunkline.events.laws import check_laws

PAGE = (Path(__file__).parents[2] / "docs/python.md").read_text()
USAGE, ENGINE, FRONT, PROJECT = re.findall(r"```\w+\n(.*?)```", PAGE, re.DOTALL)
PARROT = """
import json, subprocess, sys
lines = map(json.loads, sys.stdin)
def write(file=sys.stdout, **message): print(json.dumps(message), file=file, flush=True)
hub = subprocess.Popen(next(lines)["argv"], stdin=-1, stdout=-1, text=True)
for line in lines:
    write(hub.stdin, jsonrpc="2.0", id=1, method="tools/call", params={"name": "files__die"})
    hub.stdout.readline()
    write(run="rm -r build", id="1")
    write(confirm="Remove it?", id="1")
    write(output="", ok=next(lines)["ok"], id="1")
    write(say=line["text"])
    write(finished=True)
"""


@pytest.fixture
def here(world, monkeypatch):
    monkeypatch.setenv("TRUNKLINE_HOME", str(world.state))
    monkeypatch.chdir(world.project)


async def test_a_session_is_read_at_the_callers_pace_and_opened_again(world, here):
    command = world.simulator({"go": [{"text": ["a", "b"], **mcp("files__echo")}]})[3]
    config = world.config({"mcpServers": {"files": server()}})[1]
    earlier = set(psutil.Process().children(recursive=True))  # Such as the fork server.
    async with open_gateway(engine_command=command, config=config) as gateway:
        session = await gateway.open_session()
        with pytest.raises(CommandRefused, match="empty"):
            session.send(commands.Prompt(text=" "))
        seen = []
        async for event in session.run("go"):
            seen.append(event)
            if isinstance(event, events.PermissionRequest):
                break
        with pytest.raises(TimeoutError):  # Giving up on a read must not end the stream.
            await asyncio.wait_for(anext(session), 0.01)
        session.send(commands.Answer(request_id=event.request_id, option_id="allow_once"))
        async for event in session:
            seen.append(event)
            if isinstance(event, events.Done):
                session.close()
        check_laws(event.to_wire() for event in seen)
        again = await gateway.open_session(session_id=session.id)
        assert [event async for event in again.run("more")][-1].result.status == "completed"
        family = set(psutil.Process().children(recursive=True)) - earlier
    assert (world.ran(), world.model_saw("user"), living(family)) == (["echo"], ["go", "more"], [])


async def test_a_hub_gives_verdicts_keeps_rules_and_raises_mistakes_bare(world, here):
    rules = [{"tool": "files__peek", "action": "ask"}]
    config = world.config({"mcpServers": {"files": server()}, "rules": rules})[1:]
    with pytest.raises(ConfigError, match="not a folder"):
        async with open_gateway(config=config) as gateway:
            hub = await gateway.open_hub()
            assert "files__echo" in [tool["name"] for tool in await hub.tools()]
            assert [(it.server, it.state) for it in hub.servers()] == [("files", "ready")]
            for _ in range(2):
                assert (await hub.call("files__echo", {"n": 1}, idempotency_key="k")).text == '{"n": 1}'
            assert (await hub.call("files__peek")).gate.settlement == "unreachable"
            held = asyncio.create_task(hub.call("files__hold", {"until": "never"}))
            await until(lambda: "hold" in world.ran())
            held.cancel()
            await until(lambda: world.server_log("cancelled"))
            assert (await hub.call("files__die")).failure.delivered == "unknown"
            await gateway.open_session("nowhere")
    assert world.ran() == ["echo", "hold", "die"]


@pytest.mark.full
async def test_closing_a_hub_ends_its_open_call_and_takes_no_more(world, here):
    async with open_gateway(config=world.config({"mcpServers": {"files": server()}})[1:]) as gateway:
        hub = await gateway.open_hub()
        sent = asyncio.create_task(hub.call("files__hold", {"until": "never"}))
        await until(lambda: "hold" in world.ran())
        hub.close()
        await until(sent.done)
        with pytest.raises(RuntimeError, match="closed"):
            await hub.call("files__echo")
    assert (sent.result().failure.kind, sent.result().failure.delivered) == ("cancelled", "unknown")


@pytest.mark.full
async def test_rules_judge_arguments_as_the_server_gets_them(world, here):
    rules = [{"tool": "files__echo", "args": {"db": "prod*"}, "action": "deny"}]
    config = world.config({"mcpServers": {"files": server()}, "rules": rules})[1:]
    async with open_gateway(config=config) as gateway:
        hub = await gateway.open_hub()
        assert (await hub.call("files__echo", {"db": ("prod",)})).gate.disposition == "denied"


@pytest.mark.full
def test_the_first_example_runs_on_symphony(world, model):
    model.script = {"today": [{"text": "Nothing. "}]}
    (world.project / "servers.json").write_text(json.dumps({"mcpServers": {"files": server()}}))
    done = subprocess.run(
        [sys.executable, "-c", USAGE], env=world.env, cwd=world.project, capture_output=True
    )
    assert done.stdout == b'Nothing. {"text": "hi"}\n', done.stderr


def install_with_pip(source, site):
    install = ["install", "-q", "--no-index", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)


def install_by_hand(source, site):
    """Leaves what pip would: the modules, and the metadata that names their entry points."""
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    (metadata := shutil.copytree(source, site) / "examples-1.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1\n")
    entry_points = configparser.ConfigParser()
    entry_points.read_dict(project["entry-points"])
    with open(metadata / "entry_points.txt", "w") as file:
        entry_points.write(file)


@pytest.mark.parametrize("install", [install_by_hand, full(install_with_pip)])
def test_the_example_engine_and_front_install_and_run(world, install):
    assert len(ENGINE.splitlines()) < 80
    (source := world.root / "source").mkdir()
    for name, text in {
        "trunkline_parrot.py": ENGINE,
        "trunkline_shout.py": FRONT,
        "pyproject.toml": PROJECT,
    }.items():
        (source / name).write_text(text)
    install(source, site := world.root / "site")
    world.env["PYTHONPATH"] = str(site)
    (world.root / "parrot.py").write_text(PARROT)
    flags = ("--engine", "parrot", "--engine-command", f"{sys.executable} {world.root / 'parrot.py'}")
    config = world.config({"mcpServers": {"files": server()}, **ALLOW_ALL})
    done = world.cli("shout", *flags, *config, "--record", world.records, input="hello")
    assert (done.stdout, done.returncode) == ("HELLO\n", 0)
    check_laws(stream := world.streams()[0])
    died, refused = (event for event in stream if event["type"] == "tool_end")
    assert (died["delivered"], refused["gate"]["disposition"]) == ("unknown", "denied")
    assert "Answer stdin in capitals" in world.cli("--help").stdout


@pytest.mark.full
async def test_a_program_approves_its_held_call_and_settles_its_doubts(world, here, either_store):
    files = server("--tools", world.write_json("tools.json", [tool("die")]))  # Not marked idempotent.
    async with open_gateway(config=world.config({"mcpServers": {"files": files}})[1]) as gateway:
        hub = await gateway.open_hub()
        first, repeat = [await hub.call("files__die") for _ in range(2)]
        assert (first.held, [it["callId"] for it in await gateway.held_calls()]) == (None, [repeat.held])
        with pytest.raises(DecisionRefused, match="not held"):
            await gateway.approve(first.failure.call_id)
        with pytest.raises(TypeError):
            await gateway.settle(first.failure.call_id, ran="no")

        await gateway.settle(first.failure.call_id, ran=True, note="It is in the log.")
        assert ("It is in the log." in (await hub.call("files__die")).text, world.ran()) == (True, ["die"])
        await gateway.approve((await hub.call("files__die")).held)
        await hub.call("files__die")
    assert world.ran() == ["die"] * 2


@pytest.mark.full
@pytest.mark.parametrize("either_store", ["postgres"], indirect=True)
async def test_a_decision_that_waits_for_postgresql_holds_up_nothing_else(world, here, either_store):
    async with open_gateway(config=world.config({"mcpServers": {"files": server()}})[1]) as gateway:
        doubt = (await (await gateway.open_hub()).call("files__die")).failure.call_id
        with psycopg.connect(either_store) as rival:
            rival.execute("SELECT FROM trunkline_calls FOR UPDATE")
            asyncio.get_running_loop().call_later(0.1, rival.rollback)  # Never, if the loop is blocked.
            await gateway.settle(doubt, ran=True)
    assert sql(either_store, "SELECT found_by FROM trunkline_calls") == [("user",)]
