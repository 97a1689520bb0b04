"""Real servers under real clients give the same results through the gateway as directly, apart from names."""

import json
import re
import subprocess
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pytest

from conformance.listening import http_gateway, listening, patient_config
from conformance.real_clients import inspector, python_sdk, typescript_sdk
from tests.support.world import TRUNKLINE

HERE = Path(__file__).parent
EVERYTHING = str(HERE / "node_modules/.bin/mcp-server-everything")
# server-everything has no setting for its address, and would listen on every interface.
LOOPBACK_ONLY = """
import { Server } from "node:net";
const listen = Server.prototype.listen;
Server.prototype.listen = function (port, ready) { return listen.call(this, 0, "127.0.0.1", ready); };
"""
ADDED_META = {"trunkline/roster", "io.modelcontextprotocol/serverInfo"}
MODERN_ENVELOPE = ("resultType", "ttlMs", "cacheScope")
python_legacy, python_modern = partial(python_sdk, mode="legacy"), partial(python_sdk, mode="auto")


def call(name, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


def prompt(name, **arguments):
    return "prompts/get", {"name": name, "arguments": arguments}


def read(uri):
    return "resources/read", {"uri": uri}


def complete(argument, value, **ref):
    return "completion/complete", {"ref": ref, "argument": {"name": argument, "value": value}}


# Each step comes with words that its outcome must hold, so that two equal failures do not pass.
# The inspector starts afresh for each request and answers no questions, so it takes only the first few.
EVERYTHING_STEPS = [
    (("tools/list", {}), "get-tiny-image"),
    (call("get-structured-content", location="Chicago"), "humidity"),
    (("resources/list", {}), "architecture.md"),
    (("resources/templates/list", {}), "{resourceId}"),
    (read("demo://resource/static/document/features.md"), "Features"),
    (("prompts/list", {}), "completable-prompt"),
    (prompt("args-prompt", city="Oslo"), "Oslo"),
    (call("echo", message="naïve \N{SNOWMAN}\n"), "Echo: naïve \N{SNOWMAN}"),
    (call("get-sum", a=0.1, b=0.2), "0.30000000000000004"),
    (call("get-sum", a="one"), "isError"),
    (call("get-tiny-image"), "image/png"),
    (call("get-annotated-message", messageType="error", includeImage=True), "priority"),
    (call("get-resource-links", count=2), "resource_link"),
    (call("get-resource-reference", resourceType="Text", resourceId=3), "Resource 3"),
    (call("trigger-long-running-operation", duration=0.3, steps=3), '"progress": 3'),
    (call("trigger-sampling-request", prompt="Name a colour"), "Teal"),
    (call("trigger-elicitation-request"), "Name: Ada"),
    (read("demo://resource/dynamic/text/7"), "Resource 7"),
    (read("demo://nothing"), "-32602"),
    (prompt("resource-prompt", resourceType="Text", resourceId="5"), "Resource 5"),
    (prompt("args-prompt"), "-32602"),
    (complete("department", "E", type="ref/prompt", name="completable-prompt"), "Engineering"),
    (
        complete("resourceId", "4", type="ref/resource", uri="demo://resource/dynamic/text/{resourceId}"),
        '["4"]',
    ),
]


def filesystem(world):
    note = world.project / "note.txt"
    note.write_text("first\nsecond\n")
    edits = [{"oldText": "second", "newText": "last"}]
    entry = {"command": str(HERE / "node_modules/.bin/mcp-server-filesystem"), "args": [str(world.project)]}
    return entry, [
        (("tools/list", {}), "directory_tree"),
        (call("read_text_file", path=str(note)), r"first\nsecond"),
        (call("write_file", path=str(world.project / "new.txt"), content="fresh"), "Successfully wrote"),
        (call("edit_file", path=str(note), edits=edits, dryRun=True), "+last"),
        (call("list_directory", path=str(world.project)), "[FILE] new.txt"),
        (call("read_text_file", path=str(world.project / "absent.txt")), "ENOENT"),
        (call("list_allowed_directories"), str(world.project)),
    ]


def git(world):
    (world.project / "note.txt").write_text("first\n")
    for words in ("init -q", "add .", "-c user.name=Ada -c user.email=ada@example.com commit -qm Begin"):
        subprocess.run(["git", *words.split()], cwd=world.project, env=world.env, check=True)
    (world.project / "note.txt").write_text("second\n")
    in_repo = partial(call, repo_path=str(world.project))
    entry = {"command": str(HERE / ".venv/bin/mcp-server-git"), "args": ["--repository", str(world.project)]}
    return entry, [
        (("tools/list", {}), "git_commit"),
        (in_repo("git_log"), "Begin"),
        (in_repo("git_add", files=["note.txt"]), "staged"),
        (in_repo("git_diff_staged"), "+second"),
        (in_repo("git_reset"), "reset"),
        (in_repo("git_status"), "not staged"),
        (in_repo("git_show", revision="absent"), "absent"),
    ]


@pytest.fixture(params=["everything-stdio", "everything-http", "everything-sse", "filesystem", "git"])
async def real(request, world):
    """A server's entry, its steps, and how many of them the inspector takes."""
    match request.param.split("-"):
        case ["filesystem"]:
            yield *filesystem(world), 2
        case ["git"]:
            yield *git(world), 2
        case [_, "stdio"]:
            yield {"command": EVERYTHING, "args": ["stdio"]}, EVERYTHING_STEPS, 2
        case [_, kind]:
            transport, path = {"http": ("streamableHttp", "/mcp"), "sse": ("sse", "/sse")}[kind]
            command = [
                "node",
                "--import",
                f"data:text/javascript,{quote(LOOPBACK_ONLY)}",
                EVERYTHING,
                transport,
            ]
            async with listening(command, world.env) as origin:
                yield {"type": kind, "url": origin + path}, EVERYTHING_STEPS, 7 if kind == "http" else 2


def prefixed(value):
    """A request or a list's entry, under the gateway's name for it."""
    if "ref" in value:
        return {**value, "ref": prefixed(value["ref"])}
    return {**value, "name": f"real__{value['name']}"} if "name" in value else value


def comparable(outcome, rename, envelope):
    # server-everything writes the time of day into its dynamic resources.
    outcome = json.loads(re.sub(r"created at [^\"]+", "created", json.dumps(outcome)))
    result = outcome.get("result", {})
    # The gateway adds its roster's digest, and what 2026-07-28 asks of every result to a client of that era.
    meta = result.pop("_meta", {})
    outcome["meta"] = {key: meta[key] for key in meta.keys() - ADDED_META}
    for key in envelope:
        result.pop(key, None)
    for kind in result.keys() & {"tools", "prompts"}:
        result[kind] = {entry["name"]: entry for entry in map(rename, result[kind])}
    return outcome


@pytest.mark.parametrize(
    ("client", "front"),
    [
        pytest.param(python_legacy, "stdio", id="python"),
        pytest.param(python_modern, "http", id="python-modern"),
        pytest.param(typescript_sdk, "http", id="typescript"),
        pytest.param(inspector, "stdio", id="inspector"),
    ],
)
async def test_the_gateway_changes_only_names(world, real, client, front):
    entry, plan, inspectors_share = real
    steps, expected = zip(*(plan[:inspectors_share] if client is inspector else plan), strict=True)
    direct = await client(world, entry, steps)
    renamed = [(method, prefixed(params)) for method, params in steps]
    # The inspector offers roots, and server-everything has one more tool for a client that does.
    servers = {"real": {**entry, "roots": client is inspector}}
    if front == "stdio":
        gateway = {"command": TRUNKLINE, "args": ["mcp", *patient_config(world, servers)]}
        relayed = await client(world, gateway, renamed)
    else:
        async with http_gateway(world, servers) as url:
            relayed = await client(world, {"type": "http", "url": url}, renamed)

    if client is typescript_sdk and plan is EVERYTHING_STEPS:
        # HTTP clients share a server, so it is told of every kind of question. This client lacks one.
        tools = relayed[0]["result"]["tools"]
        [extra] = [tool for tool in tools if tool["name"] == "real__trigger-url-elicitation"]
        tools.remove(extra)
    is_modern = client is python_modern
    for tool in direct[0]["result"]["tools"]:
        tool.get("outputSchema", {}).pop("$schema", None)  # Some clients refuse draft 7 by its name.
        if is_modern:  # No client needs tasks, and 2026-07-28 has no such field.
            tool.pop("execution", None)
        elif tool.get("execution") == {"taskSupport": "required"}:
            tool["execution"] = {"taskSupport": "optional"}
    assert ("resultType" in relayed[0]["result"]) == is_modern
    envelope = MODERN_ENVELOPE if is_modern else ()
    for step, words, theirs, ours in zip(steps, expected, direct, relayed, strict=True):
        assert words in json.dumps(theirs, ensure_ascii=False), step
        assert comparable(ours, dict, envelope) == comparable(theirs, prefixed, envelope), step
