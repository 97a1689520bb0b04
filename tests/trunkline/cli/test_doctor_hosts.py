"""`trunkline doctor HOST` starts what the host will, as it will, and nothing else."""

import pytest

from tests.support.world import TRUNKLINE, server
from tests.trunkline.cli.test_doctor import assert_causes, findings, shell
from tests.trunkline.cli.test_merging import save
from trunkline.config.syntax import read_document

pytestmark = pytest.mark.full
MARKS = shell("touch started")


def needing(variable):
    entry = server()
    script = f'[ -n "$(printenv {variable})" ] || {{ echo no token >&2; exit 1; }}; exec "$@"'
    return {"command": "sh", "args": ["-c", script, "sh", entry["command"], *entry["args"]]}


def wrapped(entry, **settings):
    words = ["wrap", "--name", "any", "--", entry["command"], *entry["args"]]
    return {"command": TRUNKLINE, "args": words, **settings}


def test_a_variable_that_codex_withholds_and_an_original_that_is_on_are_found(world):
    world.env["DB_TOKEN"] = "the-secret"
    db = needing("DB_TOKEN") | {"env_vars": ["DB_TOKEN"]}
    path = save(world.home / ".codex/config.toml", {"mcp_servers": {"db": db}})
    assert world.cli("setup", "codex", *world.config({"mcpServers": {"db": db}}), "--write").returncode == 0
    assert findings(world, "codex", status=0)["db"]["status"] == "ok"
    settings = read_document(path)
    del settings["mcp_servers"]["trunkline"]["env_vars"], settings["mcp_servers"]["db"]["enabled"]
    save(path, settings)
    found = findings(world, "codex")
    assert_causes(found, {"db": ("status 1", ""), "codex db": ("runs twice", "Switch it off")})


def test_each_wrap_is_tried_in_its_own_environment_and_nothing_else_is_started(world):
    world.env["DB_TOKEN"] = "the-secret"
    servers = {
        "given": wrapped(needing("DB_TOKEN"), env_vars=["DB_TOKEN"]),
        "withheld": wrapped(needing("DB_TOKEN")),
        "off": wrapped(MARKS, enabled=False),
        "direct": MARKS,
        "trunkline": {"command": TRUNKLINE, "args": ["mcp"], "enabled": False},
    }
    save(world.home / ".codex/config.toml", {"mcp_servers": servers})
    save(
        world.home / ".config/trunkline/config.json",
        {"mcpServers": {"own": MARKS}, "engines": {"events": MARKS}},
    )
    project = save(world.project / ".codex/config.toml", {"mcp_servers": {"untrusted": wrapped(MARKS)}})
    found = findings(world, "codex")
    names = ("given", "withheld", "codex off", "codex untrusted", "codex trunkline")
    assert [found[it]["status"] for it in names] == ["ok", "failed", "skipped", "skipped", "skipped"]
    assert (
        findings(world, "codex", "--file", str(project), status=0)["codex untrusted"]["status"] == "skipped"
    )
    assert not list(world.root.rglob("started"))


def test_a_broken_server_of_zeds_is_named(world):
    servers = {"gone": {"command": "no-such-program"}, "off": MARKS | {"enabled": False}}
    agent = {"command": TRUNKLINE, "args": ["acp", *world.events_engine([])]}
    save(
        world.home / ".config/zed/settings.json",
        {"agent_servers": {"Trunkline": agent}, "context_servers": servers},
    )
    assert_causes(findings(world, "zed"), {"gone": ("'no-such-program' was not found", "Install")})
    assert not list(world.root.rglob("started"))
