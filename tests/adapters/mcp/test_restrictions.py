"""An edit to the config file reaches a call between the rounds that its client makes."""

import pytest

from tests.support.mcp_clients import ASKABLE, MODERN, asking_server, said
from tests.support.world import until

CALL = {"name": "a__ask", "arguments": {"kind": "elicit"}}
NAME = {"action": "accept", "content": {"name": "Ann"}}


def next_round(client, asked, answer):
    responses = dict.fromkeys(asked["inputRequests"], answer)
    return client.once("tools/call", **CALL, requestState=asked["requestState"], inputResponses=responses)


@pytest.mark.parametrize("action", ["deny", "ask"])
async def test_a_new_rule_holds_for_the_next_round(world, serve, action):
    servers = {"a": asking_server("modern")}
    gateway = await serve("stdio", servers)
    client = await gateway.connect(MODERN, ASKABLE)
    first = await client.once("tools/call", **CALL)
    rules = [{"tool": "a__ask", "action": action}, {"tool": "a__typo", "action": "deny"}]
    world.config({"mcpServers": servers, "rules": rules})
    await until(lambda: "'a__typo' matches no tool" in gateway.log.read_text())
    second = await next_round(client, first, NAME)
    assert world.ran() == ["ask"]
    if action == "deny":
        failure = second["_meta"]["trunkline/failure"]
        assert (failure["delivered"], failure["safeToRetry"]) == ("yes", False)
        assert "denies" in failure["detail"]
    else:
        last = await next_round(client, second, {"action": "accept", "content": {"choice": "allow_once"}})
        assert said(last) == {"result": NAME}
