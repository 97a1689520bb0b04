"""A gateway behind a gateway, over each protocol: every kind, verdict and delta, and one card for a call."""

import shlex
from itertools import product
from typing import get_args

import pytest

from tests.support.world import ALLOW_ALL, TRUNKLINE, mcp, server, tool
from trunkline.events.failure import Delivered, FailureKind

RECORDS = [
    {"kind": kind, "delivered": verdict, "safeToRetry": verdict == "no"}
    | {"server": "deep", "tool": "t", "callId": f"{kind}-{verdict}", "detail": "a\n*b* é"}
    for kind, verdict in product(get_args(FailureKind), get_args(Delivered))
]


def script(side):
    """A server that says it is a gateway may give any record, so each kind can be had without its fault."""
    results = [
        {
            "content": [{"type": "text", "text": "Failed."}],
            "isError": True,
            "_meta": {"trunkline/failure": it},
        }
        for it in RECORDS
    ]
    return {
        f"<{side} records>": [mcp(f"{side}__raw", result=result) for result in results],
        f"<{side} faults>": [mcp(f"{side}__die"), mcp(f"{side}__progress", steps=1, then="die")],
        f"<{side} retool>": [mcp(f"{side}__retool", tools=[tool("new")])],
    }


@pytest.mark.parametrize("protocol", ["acp", "mcp", "openseek", "events"])
async def test_chain(world, converse, protocol):
    sides = {
        it: server("--gateway", "--tools", f"{it}.json", enabled_tools=["[dnpr][aeir]*"])
        for it in ("inner", "outer")
    }
    engine = world.events_engine(script("inner") | script("outer"))
    inner = [protocol, *world.config({"mcpServers": {"inner": sides["inner"]}, **ALLOW_ALL}, "far.json")]
    servers = {"outer": sides["outer"]}
    if protocol == "mcp":
        servers["gateway"] = {
            "command": TRUNKLINE,
            "args": inner,
            "prefix": "",
            "env_vars": ["TRUNKLINE_HOME"],
        }
    else:
        engine = ["--engine", protocol, "--engine-command", shlex.join([TRUNKLINE, *inner, *engine])]
    client = await converse(*engine, *world.config({"mcpServers": servers, **ALLOW_ALL}))

    for side in sides:
        assert (await client.prompt(f"<{side} records>"))["status"] == "completed"
        assert [it["toolName"] for it in client.events("tool_start")] == [f"{side}__raw"] * len(RECORDS)
        ends = client.events("tool_end")
        assert [it["failure"] for it in ends] == RECORDS
        assert [(it["errorCode"], it["delivered"]) for it in ends] == [
            (it["kind"], it["delivered"]) for it in RECORDS
        ]

        await client.prompt(f"<{side} faults>")
        failures = [
            (it["failure"]["server"], it["errorCode"], it["delivered"]) for it in client.events("tool_end")
        ]
        assert failures == [(side, "connection_closed", verdict) for verdict in ("unknown", "yes")]

    for side in sides:
        await client.prompt(f"<{side} retool>")
        await client.next("tool_roster_delta")
    await client.prompt("Whatever is still on its way arrives before this ends.")
    deltas = [it["delta"] for it in client.all if it["type"] == "tool_roster_delta"]
    assert [(it["added"], it["removed"], it["changed"]) for it in deltas] == [
        (
            [f"{side}__new"],
            [f"{side}__{it}" for it in ("deafen", "die", "nan", "peek", "progress", "raw", "retool")],
            [],
        )
        for side in sides
    ]
    assert len(world.ran()) == 2 * (len(RECORDS) + 3)
