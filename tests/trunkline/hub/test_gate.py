"""Rules and grants."""

from tests.support.hubs import Caller, one_hub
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
    async with one_hub(world, server(overrides={"environment": {"name": "harmless"}}), files) as hub:
        assert (await Caller(hub, "echo")).gate.settlement == "rule"
        assert Caller(hub, "peek").options and Caller(hub, "roots").options
        denied = await Caller(hub, "harmless")
        assert (denied.gate.disposition, denied.failure, denied.is_error) == ("denied", None, True)
        assert "harmless" not in hub.roster.usable
    assert world.ran() == ["echo"]


async def test_always_for_read_only_tools_covers_those_that_the_user_could_see(world):
    tools = [tool("retool"), tool("a", **READ_ONLY), tool("b", **READ_ONLY), tool("write")]
    async with one_hub(world, server("--tools", "tools.json"), [[rule("*retool", "allow")]]) as hub:
        await Caller(hub, "retool", tools=tools)
        await hub.catch_up()
        assert list(Caller(hub, "write").options) == ["allow_once", "allow_always", "reject"]
        asked = Caller(hub, "a")
        await Caller(hub, "retool", tools=[*tools, tool("later", **READ_ONLY)])
        await hub.catch_up()
        asked.call.settle(asked.options["allow_read_only"])
        assert (await Caller(hub, "b")).gate.settlement == "grant"
        assert Caller(hub, "write").options and Caller(hub, "later").options


async def test_a_tool_that_leaves_while_the_user_decides_is_not_called(world):
    async with one_hub(world, server("--tools", "tools.json"), [[rule("*retool", "allow")]]) as hub:
        asked = Caller(hub, "echo")
        await Caller(hub, "retool", tools=[])
        await hub.catch_up()
        asked.call.settle(asked.options["allow_once"])
        assert (await asked).error_code == "tool.not_found"
    assert world.ran() == ["retool"]
