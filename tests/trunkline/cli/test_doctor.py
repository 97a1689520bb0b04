"""`trunkline doctor`, against programs that fail in each way."""

import json
import os
import pty
import re
import shlex
import socket
import subprocess
from contextlib import suppress

import pytest

from tests.support.remotes import fault_server
from tests.support.world import TRUNKLINE, server

SECRET = "sk-0123456789abcdef"


def shell(script, **settings):
    return {"command": "sh", "args": ["-c", script], **settings}


def findings(world, *flags, status=1):
    done = world.cli("doctor", "--json", *flags)
    assert (done.returncode, done.stderr) == (status, ""), done.stdout
    return {it.get("name", it["part"]): it for it in map(json.loads, done.stdout.splitlines())}


def assert_causes(found, expected):
    for name, (cause, cure) in expected.items():
        assert found[name]["status"] == "failed"
        assert cause in found[name]["detail"], found[name]
        assert cure in found[name]["cure"], found[name]


def broken_programs(world):
    (world.project / "plain").touch()
    world.env["PATH"] += f"{os.pathsep}{world.project}"
    return {
        "missing": {"command": "no-such-program"},
        "plain": {"command": "plain"},
        "exits": shell(r"printf 'first\n\033[2Jbad %s\n' $API_KEY >&2; exit 3", env={"API_KEY": SECRET}),
        "chatty": shell("echo Welcome; cat >/dev/null", startup_timeout_sec=1),
        "silent": shell("echo loading >&2; cat >/dev/null", startup_timeout_sec=1),
        "helpful": shell(r"printf 'error: no -z\nUsage: x\n  --key  The API key\n' >&2; exit 2"),
        "loud": shell("echo Welcome; echo 'Error: no disk'; exit 1"),
        "unset": {"command": "${NOT_SET}"},
    }


def assert_programs_explained(found):
    causes = {
        "missing": ("'no-such-program' was not found on PATH", ""),
        "plain": ("plain is not executable", "chmod +x"),
        "exits": ("exited with status 3", ""),
        "chatty": ("it printed 'Welcome', which is not", "log to stderr"),
        "silent": ("no answer within 1 s", "--timeout"),
        "helpful": ("exited with status 2", ""),
        "loud": ("Error: no disk", ""),
        "unset": ("the variable NOT_SET is not set", "Set it"),
    }
    assert_causes(found, causes)
    assert found["exits"]["stderr"] == ["first", r"\x1b[2Jbad [redacted]"]
    assert found["helpful"]["stderr"] == ["error: no -z"]
    assert "API key" not in found["helpful"]["detail"]
    assert "log to stderr" not in found["loud"]["cure"]
    assert found["silent"]["stderr"] == ["loading"]


async def test_each_way_in_which_a_server_fails_is_named(world):
    async with fault_server(world.root / "remote") as remote:
        with socket.socket() as unheard:
            unheard.bind(("127.0.0.1", 0))
            servers = broken_programs(world) | {
                "good": server(),
                "refused": {"url": f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp"},
                "locked": {"url": remote.url(token="unknown")},
                "each": {"url": remote.url(token="unknown"), "oauth": {"per_client": True}},
            }
            clients = {"ci": {"token": "token-of-ci"}}
            found = findings(world, *world.config({"mcpServers": servers, "clients": clients}))
    assert_programs_explained(found)
    assert found["each"]["status"] == "ok"
    assert_causes(found, {"refused": ("refused", "is running"), "locked": ("401", "trunkline login")})
    assert (found["good"]["status"], found["good"]["detail"]) == ("ok", "12 tools")
    assert found["good"]["seconds"] > 0


def test_each_way_in_which_an_engine_fails_is_named(world):
    program, *arguments = shlex.split(world.simulator({}, "--require-key")[-1])
    engines = broken_programs(world) | {"keyless": {"command": program, "args": arguments}}
    found = findings(
        world, *world.config({"engines": {k: it | {"kind": "openseek"} for k, it in engines.items()}})
    )
    assert_programs_explained(found)
    assert_causes(found, {"keyless": ("it has no API key", "trunkline acp --engine openseek --login")})


def test_without_an_engine_it_is_green_and_plain_in_a_pipe(world):
    done = world.cli("doctor", *world.config({"mcpServers": {"files": server()}, "rulez": []}))
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.replace(str(world.root), "").splitlines() == [
        "warning  config /config.json: the key 'rulez' is ignored. Did you mean 'rules'?",
        "skipped  engine: none is named, and MCP alone needs none",
        "ok       server files: 12 tools",
        "ok       store: /home/trunkline/store/trunkline.db",
        "",
        "No problems found.",
    ]


def test_a_broken_config_store_and_host_entry_are_findings(world):
    files = {
        "trunkline/config.json": '{\n"a" 1}',
        "trunkline/store/trunkline.db": "not a database" * 100,
        ".cursor/mcp.json": '{"mcpServers": {"trunkline": {"command": "/moved/trunkline"}}}',
    }
    for name, text in files.items():
        (world.home / name).parent.mkdir(exist_ok=True)
        (world.home / name).write_text(text)
    causes = {
        str(world.state / "config.json"): ("line 2", "Correct the syntax"),
        "store": ("is damaged", "Move its folder aside"),
        "cursor": ("'/moved/trunkline' was not found", "trunkline setup cursor --write"),
    }
    assert_causes(findings(world), causes)


@pytest.mark.full
def test_a_saved_key_counts_and_no_session_is_left(world):
    world.state.mkdir()
    (world.state / "keys.env").write_text(f"DEEPSEEK={SECRET}\n")
    flags = world.simulator({}, "--require-key")
    assert findings(world, *flags, status=0)["openseek"]["detail"] == "ready"
    assert (world.listed("sessions", *flags), os.listdir(world.project)) == ([], [])


@pytest.mark.full
def test_the_readmes_way_to_a_green_doctor(world, model):
    assert world.cli("setup", "zed", "--engine", "symphony", "--write").returncode == 0
    found = findings(world, "zed", status=0)
    assert (found["zed"]["status"], found["symphony"]["status"]) == ("ok", "ok")
    assert world.listed("sessions", "--engine", "symphony") == []
    del world.env["LOCAL_BASE_URL"]
    assert_causes(findings(world, "zed"), {"symphony": ("it has no API key", "--login")})


@pytest.mark.full
def test_a_terminal_gets_progress_and_times_and_no_colour_if_asked(world):
    ours, theirs = pty.openpty()
    command = [TRUNKLINE, "doctor", *world.config({"mcpServers": {"[red]files": server()}})]
    env, shown = world.env | {"TERM": "xterm", "NO_COLOR": "1"}, b""
    with subprocess.Popen(command, env=env, cwd=world.project, stdout=theirs, stderr=theirs):
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while data := terminal.read(4096):
                shown += data
    assert re.search(rb"server \[red]files +0:00:0", shown)
    assert b"ok       server [red]files: 12 tools (" in shown
    assert b"\x1b[32m" not in shown
