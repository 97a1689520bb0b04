"""`trunkline approve` and `trunkline settle`, and the same decisions through the control API."""

import asyncio
import json

import httpx2
import pytest

from tests.support.mcp_clients import LEGACY
from tests.support.named_clients import CLIENTS
from tests.support.terminal import on_terminal
from tests.support.world import server, tool
from trunkline.cli.store.call_text import describe
from trunkline.events.verdict import Reach
from trunkline.store import decisions
from trunkline.store.ledger import Entry, Finding, Query, Recorded, StoredOutcome

ASK_ECHO = [{"tool": "files__echo", "action": "ask"}]


def record(ledger, call_id, reach=None):
    """A call that ran or, with a reach, one that failed."""
    entry = Entry(call_id, None, "shop__charge", "shop", "charge", {"n": 1})
    failure = None if reach is None else entry.failure(reach, "timeout", "no answer")
    ledger.end(entry, StoredOutcome("failed" if failure else "ok", failure=failure))
    return entry


def test_a_call_is_shown_whole_and_can_neither_act_on_the_terminal_nor_hide_anything():
    arguments = {
        "long": "x" * 5000,
        "to\u200b": "é\x1b[2J\x9b\u202e\U000e0041\ufe0f\u3164\u2028\ud800\nTool  safe",
    }
    entry = Entry("call_1", None, "shop__pay", "shop", "pay\nCall       other", arguments)
    text = describe(Recorded(entry, 0, 1, StoredOutcome("ok"), 1, None))
    assert json.loads(text.partition("Arguments")[2]) == arguments
    assert {it for it in text if not " " <= it <= "~"} == {"é", "\n"}
    labels = [line.split()[0] for line in text.splitlines() if not line.startswith(" ")]
    assert labels == ["Call", "Tool", "Started", "Outcome", "Arguments"]


async def test_only_a_call_in_doubt_is_settled_and_never_against_the_server(store):
    ledger = store.ledger
    for call_id, reach in {
        "ran": None,
        "unsent": Reach.UNSENT,
        "noted": Reach.SENT,
        "doubt": Reach.SENT,
    }.items():
        record(ledger, call_id, reach)
    ledger.set_late_result(record(ledger, "late", Reach.SENT), {"content": []})
    ledger.set_finding(decisions.find(ledger, "noted"), Finding(ran=True, note="", recorded_at=""))

    def listed():
        kinds = ("in_doubt", "ran", "not_run")
        return [[it.entry.id for it in decisions.select(ledger, Query(), kind)] for kind in kinds]

    for *wanted, cause in (
        ("ran", False, "not in doubt"),
        ("unsent", True, "not in doubt"),
        ("late", False, "server's own result"),
        ("late", None, "server's own result"),
        ("doub", True, "no call 'doub'"),
        ("doubt", True, "x" * 2001, "2000 characters"),
        ("doubt", None, "why", "belongs to a finding"),
    ):
        with pytest.raises(decisions.DecisionRefused, match=cause):
            decisions.settle(ledger, *wanted)
    with pytest.raises(decisions.DecisionRefused, match="not held"):
        decisions.approve(ledger, "doubt")
    assert listed() == [["doubt", "noted"], ["late"], []]
    assert decisions.settle(ledger, "doubt", False, "checked").finding.note == "checked"
    assert listed() == [["noted"], ["late"], ["doubt"]]
    assert decisions.settle(ledger, "doubt", None).finding is None
    assert listed() == [["doubt", "noted"], ["late"], []]


@pytest.mark.full
async def test_a_person_at_a_terminal_releases_a_repeat_and_a_pipe_does_not(world, serve, either_store):
    files = server("--tools", world.write_json("tools.json", [tool("die")]))  # Not marked idempotent.
    client = await (await serve("stdio", {"files": files})).connect(LEGACY, {})

    def cli(*arguments, **options):
        return asyncio.to_thread(world.cli, *arguments, **options)

    def terminal(*arguments, **options):
        return asyncio.to_thread(on_terminal, world, *arguments, **options)

    async def repeat():
        return (await client.call("files__die", text="x" * 100))["_meta"]

    first = (await repeat())["trunkline/failure"]["callId"]
    held = (await repeat())["trunkline/held"]["callId"]
    listing, overview = (await cli("approve")).stdout, (await cli("status")).stdout
    assert (held in listing, "a repeat" in listing) == (True, True)
    assert [(it["callId"], it["held"]) for it in world.listed("calls", "--held")] == [(held, True)]
    assert all(it in overview for it in ("Held calls: 1.", "Calls in doubt: 1."))

    for command in (("approve", held), ("settle", first, "--not-run")):
        piped = await cli(*command, input="y\n")
        assert (piped.returncode, "no terminal" in piped.stderr) == (1, True)
    assert (await terminal("approve", held, typed_ahead=b"y\n", answer=b"\n"))[0] == 1
    assert ("trunkline/held" in await repeat(), world.ran()) == (True, ["die"])

    status, shown = await terminal("approve", held, answer=b"y\n")
    assert (status, "x" * 100 in shown, first in shown) == (0, True, True)
    second = (await repeat())["trunkline/failure"]["callId"]
    assert "no longer held" in (await cli("approve", held)).stderr
    assert ("trunkline/held" in await repeat(), world.ran()) == (True, ["die"] * 2)

    (settled,) = world.listed("settle", first, "--ran", "--note", "It is in the log.")
    assert (settled["delivered"], settled["finding"]["note"]) == ("unknown", "It is in the log.")
    assert [it["callId"] for it in world.listed("settle")] == [second]
    assert (await cli("settle", first, "--forget")).returncode == 1
    for call_id in (first, second):
        assert (await terminal("settle", call_id, "--not-run", answer=b"y\n"))[0] == 0
    await repeat()
    assert world.ran() == ["die"] * 3


@pytest.mark.full
async def test_the_operator_decides_through_the_control_api_and_a_client_cannot(world, serve):
    world.env["TRUNKLINE_OPERATOR_TOKEN"] = "operators-token"
    gateway = await serve("http", {"files": server()}, clients=CLIENTS, rules=ASK_ECHO)
    ann = await gateway.connect(LEGACY, {}, "ann-token")
    held = (await ann.call("files__echo"))["_meta"]["trunkline/held"]["callId"]
    doubt = (await ann.call("files__die"))["_meta"]["trunkline/failure"]["callId"]
    async with httpx2.AsyncClient(trust_env=False, timeout=30) as http:

        def post(token, method, **params):
            body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            url = gateway.url.replace("/mcp", "/control")
            return http.post(url, json=body, headers={"authorization": f"Bearer {token}"})

        async def control(method, **params):
            answer = (await post("operators-token", method, **params)).json()
            return answer["error"]["code"] if "error" in answer else answer["result"]

        assert (await post("ann-token", "approve", call=held)).status_code == 401
        assert (await post("ann-token", "settle", call=doubt, ran=False)).status_code == 401
        (waiting,) = await control("held")
        assert (waiting["callId"], waiting["client"], "approvedUntil" in waiting) == (held, "ann", False)

        assert "approvedUntil" in await control("approve", call=held)
        assert not (await ann.call("files__echo")).get("isError")
        assert (await control("approve", call=held), await control("held")) == (-32000, [])

        assert [await control("settle", call=doubt, **it) for it in ({}, {"ran": "no"})] == [-32602] * 2
        assert (await control("settle", call=doubt, ran=True))["finding"]["by"] == "user"
        assert [it["callId"] for it in await control("calls", only="ran")] == [doubt]
        assert "finding" not in await control("settle", call=doubt, ran=None)
    assert world.ran() == ["die", "echo"]
