"""The official suite's server scenarios, against the gateway with a server of either era behind it."""

import json
import re
import subprocess
import sys
from pathlib import Path
from tempfile import mkdtemp

import pytest

from conformance.listening import http_gateway

HERE = Path(__file__).parent
SUITE = HERE / "node_modules/.bin/conformance"
LEGACY, MODERN = "2025-11-25", "2026-07-28"
SCORED = {LEGACY: 30, MODERN: 37}
UNSCORED_PASSES = {
    # server-sse-polling has nothing to judge in a JSON reply.
    LEGACY: {"json-schema-2020-12", "server-session-lifecycle"},
    MODERN: {"json-schema-2020-12", "http-header-validation", "http-custom-header-server-validation"},
}
# With a server that has tasks. Of the other two, tasks-status-notifications judges nothing yet, and
# tasks-required-task-error wants a refusal where the gateway drives the task for its client.
TASK_PASSES = {
    "tasks-capability-negotiation",
    "tasks-dispatch-and-envelope",
    "tasks-lifecycle",
    "tasks-mrtr-composition",
    "tasks-mrtr-input",
    "tasks-request-headers",
    "tasks-request-state-removal",
    "tasks-wire-fields",
}
ASKING = "input-required-result-"
# From a modern client to a legacy server: each scenario, with just the checks that it misses.
CANNOT_CROSS = {
    # A legacy server has no code for a missing capability, and its own error passes unchanged.
    "server-stateless": {
        "sep-2575-server-rejects-undeclared-capability",
        "sep-2575-missing-capability-http-400",
    },
    # The suite expects the key `user_name`. A legacy question has no key, so the gateway makes one up.
    ASKING + "basic-elicitation": {"sep-2322-elicitation-incomplete"},
    # Only a warning: the answer comes under that key, before the server has asked.
    ASKING + "ignore-extra-params": {"sep-2322-ignore-unexpected-params"},
    # Both need roots. A legacy server keeps them for its whole session, which modern clients share.
    ASKING + "basic-list-roots": {"sep-2322-list-roots-incomplete"},
    ASKING + "multiple-input-requests": {"sep-2322-multiple-inputs-incomplete"},
}


def scored_scenarios(revision):
    text = (HERE / f"node_modules/@modelcontextprotocol/conformance/requirements/{revision}.yaml").read_text()
    names = set(re.findall(r"- (\S+)", re.search(r"^server:\n((?: .*\n)+)", text, re.MULTILINE)[1]))
    assert len(names) == SCORED[revision]
    return names


def misses(checks):
    """The suite's score forgives a warning, which is a broken SHOULD, and a run that judged nothing."""
    missed = {it["id"]: it.get("errorMessage") for it in checks if it["status"] in ("FAILURE", "WARNING")}
    return missed if missed or any(it["status"] == "SUCCESS" for it in checks) else {"all": "not judged"}


async def run_suite(world, era, *flags):
    """What each scenario missed, on a gateway started for this run."""
    fixture = {"command": sys.executable, "args": ["-m", "conformance.mcp_fixture", "--era", era]}
    fixture |= {"cwd": str(HERE.parent), "prefix": "", "roots": True, "check_schemas": False}
    results = Path(mkdtemp(dir=world.root))
    async with http_gateway(world, {"fixture": fixture}) as url:
        subprocess.run([SUITE, "server", "--url", url, "--output-dir", results, *flags], env=world.env)
    return {
        re.match(r"server-(.+)-\d{4}-\d\d-\d\dT", path.parent.name)[1]: misses(json.loads(path.read_text()))
        for path in results.glob("*/checks.json")
    }


@pytest.mark.parametrize(("revision", "era"), [(LEGACY, "legacy"), (MODERN, "modern"), (LEGACY, "modern")])
async def test_every_scored_scenario_passes(world, revision, era):
    missed, scored = await run_suite(world, era, "--requirements", revision), scored_scenarios(revision)
    assert {name: missed[name] for name in scored if missed[name]} == {}
    passes = UNSCORED_PASSES[revision] | (TASK_PASSES if revision == MODERN else set())
    assert {name for name in missed.keys() - scored if not missed[name]} == passes


async def test_what_cannot_cross_from_a_modern_client_to_a_legacy_server(world):
    missed, scored = await run_suite(world, "legacy", "--requirements", MODERN), scored_scenarios(MODERN)
    # server-stateless leaves a question open. While that call waits, the server's next question could be for
    # either client, and is refused. So each scenario that is asked something gets a gateway of its own.
    assert "cannot tell which client" in str(missed[ASKING + "basic-sampling"])
    for name in scored:
        if name.startswith(ASKING) and missed[name]:
            missed |= await run_suite(world, "legacy", "--scenario", name, "--spec-version", MODERN)
    assert {name: set(missed[name]) for name in scored if missed[name]} == CANNOT_CROSS, json.dumps(missed)
    assert {name for name in missed.keys() - scored if not missed[name]} == UNSCORED_PASSES[MODERN]
