"""`trunkline calls`, `grants` and `sessions`."""

import json

from tests.support.world import ALLOW_ALL, builtin, editors_server, mcp, server, tool
from trunkline.events.laws import check_laws
from trunkline.store.journal import Heading


def test_a_session_is_continued_shown_exported_and_deleted_and_its_calls_are_found(world):
    script = {
        "go": [builtin("write", path="a.txt", content="one"), mcp("files__die", n="\x1b[2J"), {"text": "Hm."}]
    }
    config = world.config({**ALLOW_ALL, "mcpServers": {"files": server(), "more": server()}})
    flags = (*world.simulator(script), *config)
    assert world.cli("run", *flags, "go").returncode == 0
    world.cli("tools", "call", "more__echo", '{"n": 1}', *config)
    (session,) = world.listed("sessions")
    assert (session["title"], session["cwd"], session["open"]) == ("go", str(world.project), False)
    session_id = session["sessionId"]
    assert world.cli("run", *flags, "--session", session_id[:8], "more").stdout == "You said: more\n"
    assert world.model_saw("user") == ["go", "more"]

    died, echoed = world.listed("calls")
    assert (died["kind"], died["delivered"], died["session"]) == ("connection_closed", "unknown", session_id)
    assert (echoed["status"], echoed["result"]["structuredContent"], "kind" in echoed) == (
        "ok",
        {"n": 1},
        False,
    )
    for filters, found in {
        ("--server", "more", "--tool", "echo", "--since", "1h"): [echoed],
        ("--tool", "files__die", "--until", "2999-01-01"): [died],
        ("--verdict", "no"): [],
        ("--session", session_id[:8]): [died],
        ("--since", echoed["startedAt"]): [echoed],
        ("--limit", "1"): [echoed],
    }.items():
        assert world.listed("calls", *filters) == found
    assert "may have run (connection_closed)" in world.cli("calls").stdout
    assert "--since cannot be 'soon'" in world.cli("calls", "--since", "soon").stderr

    assert json.loads(world.cli("sessions", "--json", "list").stdout)["sessionId"] == session_id
    shown = world.cli("sessions", "show", session_id[:6]).stdout
    assert shown.startswith("You: go\n> Write a.txt\n")
    document = world.cli("sessions", "export", session_id).stdout
    assert "\n+one\n" in document
    assert "**may have run (connection_closed)**" in document
    assert "\x1b" not in shown + document
    assert world.cli("settle", died["callId"], "--ran").returncode == 0
    assert "ran, as the user found" in world.cli("sessions", "export", session_id).stdout
    assert "found: ran" in world.cli("calls", died["callId"]).stdout
    events = world.cli("sessions", "export", session_id, "--format", "events").stdout
    check_laws(map(json.loads, events.splitlines()))

    assert world.cli("sessions", "delete", session_id).returncode == 0
    gone = world.cli("sessions", "show", session_id)
    assert (gone.returncode, "There is no session" in gone.stderr) == (2, True)


async def test_always_outlasts_the_gateway_until_it_is_revoked_or_the_tool_changes(world, launch):
    tools = world.write_json("tools.json", [tool("echo")])
    flags, files = world.simulator({"go": [mcp("files__echo")]}), editors_server("files", "--tools", tools)

    async def asks_in_a_new_gateway():
        editor = await launch(*flags)
        editor.answer_with = "allow_always"
        thread = await editor.open(files)
        await thread.prompt("go")
        return editor, thread

    assert len((await asks_in_a_new_gateway())[0].asks()) == 1
    editor, thread = await asks_in_a_new_gateway()
    assert editor.asks() == []
    (grant,) = world.listed("grants")
    assert (grant["server"], grant["tool"], grant["project"]) == ("files", "echo", str(world.project))
    assert world.cli("grants", "revoke", "nope").returncode == 2
    assert "Revoked files__echo" in world.cli("grants", "revoke", grant["id"][:8]).stdout
    await thread.prompt("go")
    assert len(editor.asks()) == 1
    world.write_json("tools.json", [tool("echo", description="Now it also deletes.")])
    assert len((await asks_in_a_new_gateway())[0].asks()) == 1


def test_an_ambiguous_id_and_a_spoilt_file_of_keys_are_named(world, store):
    for name in ("ab1", "ab2"):
        store.sessions.create(Heading(name, "openseek", str(world.project), "title"), []).close()
    assert "More than one session" in world.cli("sessions", "delete", "ab").stderr
    (world.state / "keys.env").write_bytes(b"DEEPSEEK=\xff\xfe\n")
    assert "keys.env is not UTF-8" in world.cli("run", *world.simulator({}), "hi").stderr


def test_a_call_that_may_have_run_is_not_repeated_unasked_however_it_is_spelt(world):
    halfway = mcp("files__progress", steps=1, then="die")
    refusal = mcp("files__raw", error={"code": -32602, "message": "no"})
    steps = [mcp("files__die", n=10), mcp("files__die", n=10.0), halfway, halfway, refusal, refusal]
    world.cli(
        "run",
        *world.simulator({"go": steps}),
        *world.config({**ALLOW_ALL, "mcpServers": {"files": server()}}),
        "go",
    )
    assert world.ran() == ["die", "progress", "raw", "raw"]
