"""What is imported, and when. The layers are held by import-linter, in pyproject.toml."""

import graphlib
import json
import os
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import click
import grimp
import pytest

from tests.support import mirror_server
from trunkline.cli.main import main

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
PACKAGES = PROJECT["tool"]["importlinter"]["root_packages"]
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}


@pytest.fixture(scope="module")
def graph():
    """It has the imports in functions and under TYPE_CHECKING too."""
    return grimp.build_graph(*PACKAGES, include_external_packages=True, cache_dir=None)


def test_there_is_no_import_cycle(graph):
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "trunkline.runtime.services" in imports["trunkline.app"]
    graphlib.TopologicalSorter(imports).prepare()  # Its CycleError lists the modules.


def test_every_package_that_the_source_imports_is_declared(graph):
    extras = PROJECT["project"]["optional-dependencies"]
    requirements = [*PROJECT["project"]["dependencies"], *extras["otel"], *extras["postgres"]]
    declared = {re.match(r"[\w-]+", it)[0] for it in requirements}
    outside = {it.partition(".")[0] for it in graph.modules} - {*PACKAGES, *sys.stdlib_module_names}
    providers = packages_distributions()
    assert "pydantic" in outside
    assert [it for it in outside if not declared.intersection(providers.get(it, ()))] == []


def test_an_mcp_client_waits_for_no_session_no_other_command_and_no_pydantic(world):
    config = world.config(
        {"mcpServers": {"s": {"command": "true"}}, "rules": [{"tool": "*", "action": "ask"}]}
    )
    done = subprocess.run(
        [sys.executable, "-v", "-m", "trunkline", "mcp", *config],
        input=json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": HELLO}),
        capture_output=True,
        text=True,
        env=world.env,
        cwd=world.project,
    )
    imported = set(re.findall(r"^import '([\w.]+)'", done.stderr, re.MULTILINE))
    assert "result" in json.loads(done.stdout)
    watched = {"trunkline.hub.hub", "trunkline.sessions", "trunkline.events.union", "trunkline.cli.tools"}
    assert imported & {*watched, "pydantic"} == {"trunkline.hub.hub"}


# Runs the command, and notes in a file each import and each program that it starts.
WATCHED = """
import sys
notes = open("notes", "w", buffering=1)
sys.addaudithook(lambda event, given: event in ("import", "subprocess.Popen") and print(given[0], file=notes))
from trunkline.cli.main import main
main()
"""


def test_a_wrap_starts_its_server_first_lists_with_little_and_needs_no_import_for_a_verdict(world):
    wrap = ["wrap", "--name", "s", "--", sys.executable, "-IS", mirror_server.__file__]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": world.env, "cwd": world.project}
    with subprocess.Popen([sys.executable, "-c", WATCHED, *wrap], **options) as process:

        def ask(method, **params):
            """The result, and all that has been noted so far."""
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            os.write(process.stdin.fileno(), json.dumps(request).encode() + b"\n")
            answer = next(it for it in map(json.loads, process.stdout) if it.get("id") == method)
            return answer["result"], (world.project / "notes").read_text().splitlines()

        ask("initialize", **HELLO)
        _, listed = ask("tools/list")
        _, called = ask("tools/call", name="do")
        crashed, judged = ask("tools/call", name="do", arguments={"exit": 1})
    assert listed.count(sys.executable) == 1
    assert not {"sqlite3", "trunkline.hub"} & set(listed[: listed.index(sys.executable)])
    unneeded = {"pydantic", "importlib.metadata", "trunkline.config.servers.reading", "trunkline.sessions"}
    assert not unneeded & set(called)
    assert crashed["_meta"]["trunkline/failure"]["delivered"] == "unknown"
    assert set(judged) == set(called)


def test_an_editors_engine_is_started_before_mcp_and_the_hosts_formats_are_imported(world):
    acp = ["acp", "--engine", "acp", "--engine-command", "true"]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": world.env, "cwd": world.project}
    requests = {"initialize": {"protocolVersion": 1}, "session/new": {"cwd": str(world.project)}}
    with subprocess.Popen([sys.executable, "-c", WATCHED, *acp], **options) as process:
        for method, params in requests.items():
            request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            os.write(process.stdin.fileno(), json.dumps(request).encode() + b"\n")
            assert "result" in json.loads(process.stdout.readline())
        noted = set((world.project / "notes").read_text().splitlines())
    assert "trunkline_acp.engine.conversation" in noted
    assert (
        not {"trunkline_mcp.protocol", "trunkline.config.hosts", "trunkline.sessions.prompt.handover"} & noted
    )


def test_a_command_that_is_not_loaded_is_listed_with_its_own_summary():
    context = click.Context(main)
    listed = {name: it.get_short_help_str(200) for name, it in main.commands.items()}
    assert listed == {it: main.resolve_command(context, [it])[1].get_short_help_str(200) for it in listed}
