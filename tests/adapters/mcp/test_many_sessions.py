"""Sessions share a roster only where each would have made the same, and are told of a change in turns."""

import asyncio

from tests.support.mcp_clients import LEGACY, listing_server
from tests.support.world import tool, until
from trunkline.config.entries import HostRule, Rule
from trunkline.config.oidc import GroupRules
from trunkline.hub.rules import key_of
from trunkline.wire import pacer

DENY = {"tool": "*", "action": "deny"}


ROSTER = "trunkline/roster"


async def test_each_session_gets_its_own_clients_exact_delta_and_each_change_is_stored_once(
    world, serve, store
):
    stages = ({"tools/list": {"tools": list(map(tool, ["next", *it]))}} for it in ("a", "bc"))
    entry = listing_server(world, *stages, era="legacy", shared=True, prefix="")
    denied = {"ann": "", "bob": "b", "cy": "c", "di": "b"}
    clients = {
        name: {"token": f"{name}-token", "rules": [{"tool": f"s__{it}", "action": "deny"} for it in tools]}
        for name, tools in denied.items()
    }
    gateway = await serve("http", {"s": entry}, clients=clients)
    names = [*denied] * 5  # More than are told in one turn.
    sessions = [await gateway.connect(LEGACY, token=f"{name}-token") for name in names]
    before = [await it.request("tools/list") for it in sessions]
    await sessions[0].call("next")
    await until(lambda: all(it.heard("tools/list_changed") for it in sessions))

    sources = set()
    for name, session, old in zip(names, sessions, before, strict=True):
        new, added = await session.request("tools/list"), [it for it in "bc" if it != denied[name]]
        [delta] = [it["_meta"][ROSTER] for it in session.heard("tools/list_changed")]
        sources.add(delta.pop("source"))
        digests = {"fromDigest": old["_meta"][ROSTER]["digest"], "toDigest": new["_meta"][ROSTER]["digest"]}
        assert delta == digests | {"added": added, "removed": ["a"], "changed": []}
        assert [it["name"] for it in new["tools"]] == [*added, "next"]
    assert len(sources) == len(sessions)
    assert sorted(it.counts["added"] for it in store.roster_changes.latest(99)) == [1, 1, 2]


def test_rules_that_may_answer_differently_have_different_keys():
    deny, allow = Rule(**DENY), Rule(tool="*", action="allow")
    sets = [
        [[deny, allow]],
        [[allow, deny]],
        [[deny], [allow]],
        [GroupRules([[deny], [allow]])],
        [GroupRules([[deny, allow]])],
        [GroupRules([[deny], []])],
        [[deny]],
        [[HostRule(**DENY, server="a")]],
        [[HostRule(**DENY, server="b")]],
        *([[Rule(**DENY, args={"n": it})]] for it in (1, True)),
    ]
    assert len(set(map(key_of, sets))) == len(sets)
    assert key_of([[Rule(**DENY)]]) == key_of([[deny]])


async def test_work_past_a_turns_room_waits_in_order_and_is_done_once(monkeypatch):
    monkeypatch.setattr(pacer, "_A_TURN", 2)
    paced, done = pacer.Pacer(), []
    works = [lambda number=it: done.append(number) for it in range(7)]
    for work in works[:3]:
        paced.run(work)
    given_up = asyncio.create_task(paced.wait())
    for work in (*works[3:], works[4]):
        paced.run(work)
    counts = [len(done)]
    while len(done) < len(works):
        await asyncio.sleep(0)
        given_up.cancel()
        counts.append(len(done))
    await paced.wait()
    assert (done, sorted(set(counts))) == (list(range(7)), [2, 4, 6, 7])
