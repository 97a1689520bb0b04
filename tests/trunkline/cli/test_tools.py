"""`trunkline tools`, and `trunkline login`'s own mistakes."""

import json

import pytest

from tests.support.world import server, tool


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
