"""Listing, naming, sharing and deltas."""

import json
import re

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.hubs import CallListener, hubs, one_hub
from tests.support.world import living, server, tool, until
from trunkline.hub.changes import HubChanges
from trunkline.hub.naming import assign_names, wanted_name


def offer(world, tools):
    (world.project / "tools.json").write_text(json.dumps(tools))
    return "--tools", "tools.json"


async def test_every_page_is_read_and_a_malformed_tool_is_repaired_or_named(world):
    tools = [tool("b"), {"name": "no_schema"}, tool("a"), 7, tool("odd", annotations=[]), tool("c")]
    async with one_hub(world, server(*offer(world, tools), "--page", "2", "--noisy")) as hub:
        assert list(hub.roster.usable) == ["a", "b", "c", "no_schema", "odd"]
        assert hub.problems == ["server files: an item of tools/list without a name is left out: 7"]


@pytest.mark.parametrize(
    ("entry", "kept", "problem"),
    [(server("--page", "2", "--stuck-cursor"), 4, "never ends"), (server(max_tools=3), 3, "max_tools")],
    ids=["stuck cursor", "too many"],
)
async def test_a_list_without_an_end_keeps_the_tools_seen_so_far(world, entry, kept, problem):
    async with one_hub(world, entry, in_memory=True) as hub:
        assert (len(hub.roster.usable), problem in hub.problems[0]) == (kept, True)
        assert not (await CallListener(hub, "echo")).is_error


@pytest.mark.parametrize(
    ("entry", "kind", "cause"),
    [
        ({"command": "no-such-server"}, "spawn_failed", "not found on PATH"),
        ({"command": __file__}, "spawn_failed", "not executable"),
        ({"command": "true", "cwd": "gone"}, "spawn_failed", "gone does not exist"),
        ({"command": "true", "env": {"A=B": "c"}}, "spawn_failed", "illegal environment"),
        ({"command": "true", "cwd": "x" * 300}, "spawn_failed", "does not exist"),
        ({"command": "true", "cwd": "~nobody-at-all/x"}, "spawn_failed", "does not exist"),
        ({}, "spawn_failed", 'needs a "command"'),
        (
            {"command": "sh", "args": ["-c", "echo no licence >&2; exit 4"]},
            "handshake_failed",
            "status 4: no licence",
        ),
        (
            {"command": "sh", "args": ["-c", "echo Hi; cat >/dev/null"], "startup_timeout_sec": 1},
            "handshake_failed",
            "'Hi'",
        ),
        (server("--revision", "1999-01-01"), "handshake_failed", "1999-01-01"),
    ],
)
async def test_a_server_that_cannot_start_is_reported_with_its_cause(world, entry, kind, cause):
    async with one_hub(world, entry) as hub:
        report = hub.reports["files"]
        assert (report.state, report.kind) == ("failed", kind)
        assert cause in report.detail


async def test_filters_overrides_and_a_digest_that_depends_only_on_the_roster(world):
    filters = {"enabled_tools": ["e*"], "overrides": {"echo": {"name": "say", "description": "Says it."}}}
    async with hubs(world, in_memory=True) as open_hub:
        hub = await open_hub({"files": server(**filters)})
        assert list(hub.roster.usable) == ["files__environment", "files__say"]
        assert hub.roster.usable["files__say"].definition == tool("files__say", description="Says it.")
        assert not (await CallListener(hub, "files__say")).is_error
        assert (await CallListener(hub, "files__peek")).error_code == "tool.not_found"
        assert (
            await open_hub({"files": server("--page", "1", **filters)})
        ).roster.digest == hub.roster.digest
        assert (await open_hub({"files": server()})).roster.digest != hub.roster.digest
    assert world.ran() == ["echo"]


async def test_no_visible_change_gives_no_delta_and_a_client_that_is_behind_gets_one(world):
    start = [tool("retool"), tool("die"), tool("a", description="x")]
    async with one_hub(
        world, server(*offer(world, start), enabled_tools=["retool", "die", "?"]), in_memory=True
    ) as hub:
        news, baseline = HubChanges(hub), hub.roster.digest

        async def change_to(tools):
            await CallListener(hub, "retool", tools=tools)
            await hub.catch_up()

        await change_to([dict(reversed(start[2].items())), tool("hidden"), *start[:2]])
        await CallListener(hub, "die")
        await until(lambda: hub.members[0].server.starts == 2)
        assert [event.type for event in news.take()] == ["server_status"]

        await change_to([*start, tool("b")])
        await change_to([*start[:2], tool("c")])
        [event] = news.take()
        assert (event.delta.added, event.delta.removed, event.delta.changed) == (["c"], ["a"], [])
        assert (event.delta.from_digest, event.delta.to_digest) == (baseline, hub.roster.digest)
        assert [it.name for it in event.delta.tools] == ["c", "die", "retool"]


async def test_equal_launches_share_a_server_until_the_last_hub_closes(world):
    async def pid(hub):
        return json.loads((await CallListener(hub, "s__environment")).result["content"][0]["text"])["pid"]

    async with hubs(world) as open_hub:
        first, second = await open_hub({"s": server()}), await open_hub({"s": server(tool_timeout_sec=9)})
        others = [
            await open_hub({"s": server(shared=False)}),
            await open_hub({"s": server(env={"A": "b"})}),
            await open_hub({"s": server()}, project=world.home),
        ]
        shared = await pid(first)
        assert len({shared, *[await pid(hub) for hub in others]}) == 4
        first.close()
        assert await pid(second) == shared
        process = psutil.Process(shared)
        second.close()
        await until(lambda: not living([process]))


async def test_roots_reach_only_a_server_that_is_set_to_get_them_and_are_never_mixed(world):
    async def roots(hub):
        return json.loads((await CallListener(hub, "s__roots")).result["content"][0]["text"])

    async with hubs(world) as open_hub:
        assert await roots(await open_hub({"s": server()})) == {"capabilities": {}, "roots": None}
        for project in (world.project, world.home):
            hub = await open_hub({"s": server(roots=True, cwd=str(world.root))}, project=project)
            assert [root["uri"] for root in (await roots(hub))["roots"]["roots"]] == [project.as_uri()]


names = (
    st.text(max_size=80)
    | st.text("a._", max_size=3)
    | st.text("ab", max_size=2).map(lambda end: "x" * 62 + end)
)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.sampled_from(["My Server.v2", "My_Server_v2", ""]), names.filter(bool)), unique=True
    )
)
def test_names_are_legal_distinct_and_the_same_in_any_order(keys):
    def assign(ordered):
        return assign_names({key: wanted_name(*key) for key in ordered}, 54, ["a"])

    assigned = assign(keys)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,54}", name) for name in assigned.values())
    assert len({"a", *assigned.values()}) == len(keys) + 1
    assert assign(keys[::-1]) == assigned


def test_a_name_that_is_legal_already_is_never_displaced():
    assigned = assign_names({("s", "a.b"): "s__a.b", ("s", "a_b"): "s__a_b"}, 64, [])
    assert assigned == {("s", "a_b"): "s__a_b", ("s", "a.b"): "s__a_b_3f9e87fa"}
