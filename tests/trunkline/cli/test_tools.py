"""`trunkline tools`, and `trunkline login`'s own mistakes."""

import json
import os

import pytest
from click.testing import CliRunner

from tests.support.world import server, tool
from trunkline.cli import tools
from trunkline.cli.main import main
from trunkline.hub import awaitable


@pytest.fixture
def trunkline(world):
    tools = [tool("echo", description="Says \x1b[31mit\nback."), tool("die"), tool("peek")]
    (world.project / "tools.json").write_text(json.dumps(tools))
    servers = {"files": server("--tools", "tools.json"), "gone": {"command": "/no/such/server"}}
    config = world.config({"mcpServers": servers, "rules": [{"tool": "*peek", "action": "ask"}]})

    def run(*arguments):
        done = world.cli(*arguments, *config)
        return done.returncode, done.stdout, done.stderr

    return run


def test_the_list_has_each_servers_state_and_tools(trunkline):
    status, stdout, _ = trunkline("tools")
    assert (status, stdout.splitlines()[:3]) == (
        0,
        ["files  ready  3 tools", "  files__die", "  files__echo  Says \\x1b[31mit back."],
    )
    assert "gone  failed  spawn_failed: command '/no/such/server' was not found" in stdout
    lines = [json.loads(line) for line in trunkline("tools", "--json")[1].splitlines()]
    assert [line.get("state") or line["tool"] for line in lines] == ["ready", "failed", "die", "echo", "peek"]


def test_a_call_prints_its_result_or_its_verdict(world, trunkline):
    assert trunkline("tools", "call", "files__echo", '{"n": 1}')[:2] == (0, '{"n": 1}\n')
    status, stdout, _ = trunkline("tools", "call", "--json", "files__die")
    assert (status, json.loads(stdout)["_meta"]["trunkline/failure"]["delivered"]) == (1, "unknown")
    status, _, stderr = trunkline("tools", "call", "files__peek")
    assert (status, "no terminal" in stderr, world.ran()) == (1, True, ["echo", "die"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tools", "call", "echo"], "`trunkline tools` lists them"),
        (["tools", "call", "files__echo", "{n: 1}"], "not JSON"),
        (["tools", "call", "files__echo", "[]"], "must be a JSON object"),
        (["login", "files"], "not a remote server"),
    ],
)
def test_a_mistake_exits_2_with_its_cure(trunkline, arguments, message):
    status, _, stderr = trunkline(*arguments)
    assert (status, message in stderr) == (2, True)


def test_the_same_progress_is_printed_once(capsys):
    show = tools._progress_printer()
    for message in ("Waiting", "Waiting", None, "Half", "Half"):
        show({"message": message})
    assert capsys.readouterr().err == "Waiting\nHalf\n"


@pytest.mark.full
def test_a_call_waits_for_a_server_that_the_list_would_give_up_on(world, monkeypatch):
    monkeypatch.chdir(world.project)
    monkeypatch.setattr(os, "environ", dict(world.env))
    monkeypatch.setattr(awaitable, "_PATIENCE_SEC", 0)
    config = world.config({"mcpServers": {"files": server()}})
    result = CliRunner().invoke(main, ["tools", "call", "files__echo", *config], catch_exceptions=False)
    assert (result.exit_code, world.ran()) == (0, ["echo"])
