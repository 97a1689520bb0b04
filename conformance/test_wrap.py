"""Through `trunkline wrap`, real clients and the official suite see what they see directly."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import pytest

from conformance.real_clients import python_sdk, typescript_sdk
from conformance.stdio_bridge import bridge
from conformance.test_mcp_server import LEGACY, MODERN, SUITE, scored_scenarios
from conformance.test_real_servers import EVERYTHING, EVERYTHING_STEPS, call, filesystem, git, prompt, read
from tests.support.world import TRUNKLINE

HERE = Path(__file__).parent
# These judge HTTP itself, which the bridge does not try to get right.
ABOUT_HTTP = {"dns-rebinding-protection", "server-stateless"}
SDK_SERVER = """
from mcp.server.mcpserver import Context, MCPServer
server = MCPServer("sums", instructions="Adds numbers.", version="7")

@server.tool(name="sums.add", meta={"shop/owner": "Ada"})
async def add(a: int, b: int, context: Context) -> int:
    await context.report_progress(1, 2)
    return a + b

@server.resource("sums://table")
def table() -> str:
    return "1 + 1 = 2"

@server.prompt()
def drill(level: str) -> str:
    return f"Drill me at level {level}"

server.run()
"""
SDK_STEPS = [
    (("tools/list", {}), "shop/owner"),
    (call("sums.add", a=2, b=3), '"result": 5'),
    (call("sums.add", a="two"), "isError"),
    (("resources/list", {}), "sums://table"),
    (read("sums://table"), "1 + 1"),
    (read("sums://nothing"), "error"),
    (("prompts/list", {}), "drill"),
    (prompt("drill", level="3"), "level 3"),
]


def wrapped(entry):
    return {"command": TRUNKLINE, "args": ["wrap", "--name", "real", "--", entry["command"], *entry["args"]]}


def passed_checks(world, revision, entry):
    """By scenario. A scenario with no miss also has the check `whole`."""
    results, argv = Path(mkdtemp(dir=world.root)), [entry["command"], *entry["args"]]
    with bridge(partial(subprocess.Popen, argv, cwd=HERE.parent, env=world.env)) as url:
        command = [SUITE, "server", "--url", url, "--output-dir", results, "--requirements", revision]
        subprocess.run(command, env=world.env, stdout=subprocess.DEVNULL)
    passed = set()
    for path in results.glob("*/checks.json"):
        scenario = re.match(r"server-(.+)-\d{4}-\d\d-\d\dT", path.parent.name)[1]
        checks = json.loads(path.read_text())
        passed |= {(scenario, it["id"]) for it in checks if it["status"] == "SUCCESS"}
        if not any(it["status"] == "FAILURE" for it in checks):
            passed.add((scenario, "whole"))
    return passed


@pytest.mark.parametrize(("revision", "era"), [(LEGACY, "legacy"), (MODERN, "modern")])
def test_the_official_suite_passes_whatever_it_passes_directly(world, revision, era):
    entry = {"command": sys.executable, "args": ["-m", "conformance.mcp_fixture", "--era", era]}
    direct = passed_checks(world, revision, entry)
    assert {it for it in scored_scenarios(revision) if (it, "whole") not in direct} <= ABOUT_HTTP
    assert direct - passed_checks(world, revision, wrapped(entry)) == set()
    assert world.listed("calls")


def everything(world):
    return {"command": EVERYTHING, "args": ["stdio"]}, EVERYTHING_STEPS


def sdk_server(world):
    return {"command": sys.executable, "args": ["-c", SDK_SERVER]}, SDK_STEPS


@pytest.mark.parametrize(
    ("server", "client", "revision"),
    [
        (everything, typescript_sdk, LEGACY),
        (everything, partial(python_sdk, mode="auto"), LEGACY),
        (everything, partial(typescript_sdk, revision="2024-11-05"), "2024-11-05"),
        (filesystem, partial(typescript_sdk, revision="2025-03-26"), "2025-03-26"),
        (git, partial(typescript_sdk, revision="2025-06-18"), "2025-06-18"),
        (sdk_server, partial(python_sdk, mode="auto"), MODERN),
    ],
    ids=lambda it: it if isinstance(it, str) else getattr(it, "func", it).__name__,
)
async def test_a_real_server_looks_exactly_like_itself(world, server, client, revision):
    entry, plan = server(world)
    steps, expected = zip(
        (("handshake", {}), revision), *plan, (call("no such tool"), "no such tool"), strict=True
    )
    direct, through = await client(world, entry, steps), await client(world, wrapped(entry), steps)

    def as_text(outcome):  # So that order counts. server-everything writes the time into its resources.
        return re.sub(r"created at [^\"]+", "created", json.dumps(outcome, ensure_ascii=False))

    for step, words, theirs, ours in zip(steps, expected, direct, through, strict=True):
        assert words in as_text(theirs), step
        assert as_text(ours) == as_text(theirs), step
    assert len(world.listed("calls")) == sum(method == "tools/call" for method, _ in steps)
