"""Rules and grants."""

from tests.support.hubs import CallListener, one_hub
from tests.support.world import server, tool

READ_ONLY = {"annotations": {"readOnlyHint": True}}


def rule(pattern, action):
    return {"tool": pattern, "action": action}


async def test_a_files_first_match_answers_and_the_strictest_file_wins(world):
    files = [
        [rule("files__echo", "allow"), rule("files__e*", "deny"), rule("files__peek", "allow")],
        [rule("files__peek", "ask"), rule("files__environment", "allow")],
    ]
    # Rules name tools as their server does, whatever they are exposed as.
    async with one_hub(
        world, server(overrides={"environment": {"name": "harmless"}}), files, in_memory=True
    ) as hub:
        assert (await CallListener(hub, "echo")).gate.settlement == "rule"
        assert CallListener(hub, "peek").options and CallListener(hub, "big").options
        denied = await CallListener(hub, "harmless")
        assert (denied.gate.disposition, denied.failure, denied.is_error) == ("denied", None, True)
        assert "harmless" not in hub.roster.usable
    assert world.ran() == ["echo"]


async def test_always_for_read_only_tools_covers_those_that_the_user_could_see(world):
    tools = [tool("retool"), tool("a", **READ_ONLY), tool("b", **READ_ONLY), tool("write")]
    async with one_hub(
        world, server("--tools", "tools.json"), [[rule("*retool", "allow")]], in_memory=True
    ) as hub:
        await CallListener(hub, "retool", tools=tools)
        await hub.catch_up()
        assert list(CallListener(hub, "write").options) == ["allow_once", "allow_always", "reject"]
        asked = CallListener(hub, "a")
        await CallListener(hub, "retool", tools=[*tools, tool("later", **READ_ONLY)])
        await hub.catch_up()
        asked.call.settle(asked.options["allow_read_only"])
        assert (await CallListener(hub, "b")).gate.settlement == "grant"
        assert CallListener(hub, "write").options and CallListener(hub, "later").options


async def test_a_tool_that_leaves_while_the_user_decides_is_not_called(world):
    async with one_hub(
        world, server("--tools", "tools.json"), [[rule("*retool", "allow")]], in_memory=True
    ) as hub:
        asked = CallListener(hub, "echo")
        await CallListener(hub, "retool", tools=[])
        await hub.catch_up()
        asked.call.settle(asked.options["allow_once"])
        assert (await asked).error_code == "tool.not_found"
    assert world.ran() == ["retool"]


async def test_rules_on_arguments_judge_each_call_and_always_does_not_lift_them(world):
    rules = [
        rule("files__echo", "deny") | {"args": {"text": "drop *"}},
        rule("files__echo", "ask") | {"args": {"text": "prod*"}},
        rule("files__peek", "allow") | {"args": {"a.b": 1}},
        rule("files__peek", "deny"),
    ]
    async with one_hub(world, server(), [rules], in_memory=True) as hub:
        assert {"echo", "peek"} <= hub.roster.usable.keys()
        asked = CallListener(hub, "echo", text="test")
        asked.call.settle(asked.options["allow_always"])
        await asked
        assert (await CallListener(hub, "echo", text="other")).gate.settlement == "grant"
        assert list(CallListener(hub, "echo", text="prod").options) == ["allow_once", "reject"]
        assert (await CallListener(hub, "echo", text="drop it")).gate.disposition == "denied"
        assert (await CallListener(hub, "peek")).gate.disposition == "denied"
        assert (await CallListener(hub, "peek", a={"b": 1})).gate.disposition == "allowed"
    assert world.ran() == ["echo", "echo", "peek"]
