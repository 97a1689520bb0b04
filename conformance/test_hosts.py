"""Each real MCP host with a user's own settings: directly, wrapped and merged, as `setup` leaves them.

A launch is costly, so one test goes through them all, and each stage builds on the last. The model repeats
its calls whatever it is told.
"""

import json
import re
from dataclasses import dataclass

import pytest

from conformance.peers import user
from conformance.peers.hosts import nameless, real_host
from tests.support.terminal import on_terminal
from tests.support.world import read_lines

# The slow server's tool comes first, so that it is called while that server may still be starting.
EVERYDAY = ("peek", "environment", "find.order", "drop", "refund", "ship")
IN_DOUBT = "(connection_closed, delivered: unknown)"
OWN_CONFIG = {"rules": [{"tool": "shop__cancel", "action": "ask"}]}


@dataclass
class Launch:
    """What came of the calls of `EVERYDAY`, and of those that followed."""

    tools: dict
    has_instructions: bool
    starts: dict
    told: dict
    ran: list
    told_later: list
    ran_later: list

    @property
    def surroundings(self):
        text = self.told["environment"]
        return json.JSONDecoder().raw_decode(text, text.index('{"env"'))[0]

    @property
    def results(self):
        """Without what differs in each launch: Codex's timing of a call, and the shop's process id."""
        return {
            tool: re.sub(r"Wall time: \S+", "", it) for tool, it in self.told.items() if tool != "environment"
        }


class Route:
    """How the model names a server's tool. This one is for a direct or a wrapped server."""

    def __init__(self, host):
        self.host = host

    def call(self, tool, order, **more):
        return self.host.call(user.SERVER_OF[tool], tool, order=order, **more)

    async def launch(self, *later, flags=()):
        logs = {name: self.host.world.root / f"{name}.log" for name in user.TOOLS}
        for log in logs.values():
            log.unlink(missing_ok=True)

        def logged(name, what):
            return [it for it in read_lines(logs[name]) if it["what"] == what]

        def count_starts():
            starts.update({name: len(logged(name, "start")) for name in logs})

        starts, steps = {}, [self.call(it, 0) for it in EVERYDAY]
        steps[-1]["before"] = count_starts
        told = await self.host.launch(*steps, *later, flags=flags)
        ran = [(it["tool"], it["arguments"]["order"]) for name in logs for it in logged(name, "ran")]
        return Launch(
            tools=self.host.tools(),
            has_instructions=user.INSTRUCTIONS in json.dumps(self.host.first_request),
            starts=starts,
            told=dict(zip(EVERYDAY, told, strict=False)),
            ran=sorted(tool for tool, order in ran if order == 0),
            told_later=told[len(EVERYDAY) :],
            ran_later=[it for it in ran if it[1]],
        )


class Merged(Route):
    def call(self, tool, order, **more):
        return self.host.call("trunkline", exposed(tool), order=order, **more)


class Deferred(Route):
    def call(self, tool, order, **more):
        return self.host.call(
            "trunkline", "call_tool", tool=exposed(tool), arguments={"order": order, **more}
        )


def exposed(tool):
    return f"{user.SERVER_OF[tool]}__{tool.replace('.', '_')}"


def held_id(text):
    """The call that the model is told to have the user approve."""
    assert "This call is held, and the tool did not run" in text, text
    return re.search(r"trunkline approve ([\w-]+)", text)[1]


def approve(world, text):
    status, shown = on_terminal(world, "approve", held_id(text), answer=b"y\n")
    assert status == 0, shown


def write_own_config(world, settings):
    world.state.mkdir(mode=0o700, exist_ok=True)
    (world.state / "config.json").write_text(json.dumps(settings))


def check_the_servers(launch, direct):
    assert launch.starts == {"shop": 1, "slow": 1}
    assert launch.has_instructions
    assert launch.surroundings["env"]["SHOP_TOKEN"] == user.TOKEN
    assert launch.surroundings["cwd"] == direct.surroundings["cwd"]


async def run_directly(host):
    with host.at_its_best():
        direct = await Route(host).launch()
    offered = {tool for tool, it in user.SERVER_OF.items() if host.family.tool_name(it, tool) in direct.tools}
    # The user says nothing of `ship`. opencode runs it, Gemini CLI hides it, and the others would ask.
    assert offered - {"ship"} == {*user.APPROVED, "refund", "peek"}
    assert set(direct.ran) - {"ship"} == {"environment", "find.order", "peek"}
    check_the_servers(direct, direct)
    return direct


async def run_wrapped(host, direct):
    world, route = host.world, Route(host)
    assert len(list(world.state.glob("rosters/*.json"))) == len(user.TOOLS), "setup did not fill the memory"

    def approve_the_repeat():
        approve(world, host.model.saw("tool")[len(EVERYDAY) + 1])

    # Some hosts stop a model that makes the same call three times in a row, so others come between.
    die, hold = route.call("die", 1), route.call("hold", 3, until="go")
    wrapped = await route.launch(
        *(die, die),
        *(hold, hold),
        *(die | {"before": approve_the_repeat}, die),
        *(route.call("cancel", 4), route.call("die", 2)),
    )
    assert wrapped.tools == direct.tools
    assert (wrapped.ran, wrapped.results) == (direct.ran, direct.results)
    check_the_servers(wrapped, direct)
    variables = wrapped.surroundings["env"].keys() ^ direct.surroundings["env"].keys()
    # opencode sets the second in its own process at some moment of its start.
    assert variables <= {"TRUNKLINE_HOME", "npm_config_user_agent"}

    verdict, repeat, timeout, unseen, approved, after_approved, asked, _ = wrapped.told_later
    assert wrapped.ran_later == [("die", 1), ("hold", 3), ("die", 1), ("die", 2)]
    assert IN_DOUBT in verdict
    assert f"may have run already {IN_DOUBT}" in repeat
    assert IN_DOUBT in approved
    assert held_id(after_approved) != held_id(repeat)
    assert "timed out" in timeout and "delivered" not in timeout
    assert "may have run already (cancelled, delivered: unknown)" in unseen

    # Claude Code and Codex are asked each time, and dismiss the question by themselves.
    gates = {it["callId"]: it.get("gate", {}) for it in world.listed("calls")}
    held = [held_id(it) for it in (repeat, unseen, after_approved, asked)]
    assert [gates[it]["settlement"] for it in held] == ["unreachable"] * 4

    # The host starts again, and with it the gateway. The doubts are still there, and so is an approval.
    approve(world, after_approved)
    again = await route.launch(route.call("die", 2), hold, die, die)
    old_doubt, old_timeout, approved, after_approved = again.told_later
    assert again.ran_later == [("die", 1)]
    assert IN_DOUBT in approved
    assert all(held_id(it) for it in (old_doubt, old_timeout, after_approved))


async def run_merged(host, direct):
    route, name_of = Merged(host), host.family.tool_name
    die = route.call("die", 5)
    merged = await route.launch(die, die)

    renamed = {name_of(it, tool): name_of("trunkline", exposed(tool)) for tool, it in user.SERVER_OF.items()}
    expected = nameless({renamed.get(name, name): it for name, it in direct.tools.items()})
    offered = nameless(merged.tools)
    if host.family.name in ("claude-code", "opencode"):  # They add tools once resources are declared.
        offered = {name: it for name, it in offered.items() if "resource" not in name.lower()}
    if host.family.name == "gemini":  # It lists a tool that it cannot ask about only if a rule names it.
        del expected[name_of("trunkline", exposed("refund"))]
    assert offered == expected
    assert merged.ran == direct.ran, merged.told
    check_the_servers(merged, direct)

    verdict, repeat = merged.told_later
    assert merged.ran_later == [("die", 5)]
    assert IN_DOUBT in verdict
    assert held_id(repeat)


async def run_deferred(host, direct):
    """The host sees only `call_tool`, which the user approves. So only the gateway can restrict."""
    write_own_config(host.world, OWN_CONFIG | {"disclosure": "always"})
    deferred = await Deferred(host).launch(flags=host.family.approving("trunkline", "call_tool"))
    assert set(deferred.ran) - {"ship"} == set(direct.ran) - {"ship"}, deferred.told
    assert held_id(deferred.told["refund"])
    check_the_servers(deferred, direct)


@pytest.mark.parametrize("write", [user.claude, user.codex, user.gemini, user.opencode])
async def test_a_host_behind_trunkline_is_no_worse_than_direct(world, write):
    with real_host(write.__name__, world) as host:
        host.family.env["SHOP_TOKEN"] = user.TOKEN
        write(host.family, user.commands_in(world))
        write_own_config(world, OWN_CONFIG)
        direct = await run_directly(host)
        with host.set_up("--wrap"):
            await run_wrapped(host, direct)
        with host.set_up("--config", str(world.home / host.family.servers_file)):
            await run_merged(host, direct)
            await run_deferred(host, direct)
