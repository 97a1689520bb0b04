"""acpx, an ACP client that we did not write, drives both engines."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.acp_schema import check_message
from tests.support.world import TRUNKLINE, builtin, editors_server, mcp
from trunkline.events.laws import check_laws

ACPX = Path(__file__).parent / "node_modules/.bin/acpx"
AGENTS_METHODS = ("session/update", "session/request_permission")


@pytest.mark.parametrize(("policy", "ran"), [("--approve-all", ["echo"]), ("--deny-all", [])])
@pytest.mark.parametrize("engine", ["openseek", "symphony"])
def test_a_run_with_a_permission_request_and_an_mcp_call(world, model, engine, policy, ran):
    model.script = {"go": [builtin("mcp__hub__files__echo", n=1), {"text": "Got {result}"}]}
    simulator = world.simulator({"go": [mcp("files__echo", n=1), {"text": "Got {result}"}]})
    flags = ["--record", str(world.records), *(simulator if engine == "openseek" else ["--engine", engine])]
    servers = world.write_json("servers.json", {"mcpServers": [editors_server()]})
    command = [ACPX, "--agent", shlex.join([TRUNKLINE, "acp", *flags]), "--cwd", world.project, policy]
    command += ["--mcp-config", servers, "--format", "json", "--json-strict", "exec", "go"]
    done = subprocess.run(command, env=world.env, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == (0 if ran else 5), done.stderr  # 5 is its status after a denial.

    # It prints both directions, and accepts invalid updates, so ours are picked out and checked here.
    messages = [json.loads(line) for line in done.stdout.splitlines()]
    ours = [message for message in messages if message.get("method") in AGENTS_METHODS]
    for message in ours:
        check_message(message, None)
    check_message(messages[-1], "session/prompt")
    assert messages[-1]["result"] == {"stopReason": "end_turn"}
    assert [message["method"] for message in ours].count("session/request_permission") == 1
    updates = [message["params"].get("update", {}) for message in ours]
    said = [it["content"]["text"] for it in updates if it.get("sessionUpdate") == "agent_message_chunk"]
    assert ('{"n": 1}' if ran else "rejected") in "".join(said)
    assert world.ran() == ran
    check_laws(*world.streams())
