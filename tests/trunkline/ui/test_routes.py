import httpx2
import pytest

from tests.trunkline.ui.pages import add_call, begin_call, repeat_last_call
from trunkline.config.model import Retention
from trunkline.events import union as ev
from trunkline.events.parts import Diff
from trunkline.interfaces import audit
from trunkline.store.journal import Heading
from trunkline.store.store import Store
from trunkline.ui.guard import Guard
from trunkline.ui.routes import application

ORIGIN = "http://127.0.0.1:8801"


@pytest.fixture
async def page(store):
    transport = httpx2.ASGITransport(Guard(application(store), "secret", b"key"))
    headers = {"authorization": "Bearer secret"}
    async with httpx2.AsyncClient(transport=transport, base_url=f"{ORIGIN}/api", headers=headers) as client:
        yield client


async def got(page, path, **query):
    response = await page.get(path, params=query)
    assert response.status_code == 200, response.text
    return response.json()


async def tools(page, **query):
    return [call["tool"] for call in (await got(page, "/calls", **query))["items"]]


def abandon_call(world, tool):
    other = Store(world.state, Retention())
    entry = begin_call(other, tool)
    other.close()
    return entry.id


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": ORIGIN}, 200),
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),
        ({"authorization": ""}, 401),
        ({"authorization": "Bearer secre"}, 401),
        ({"authorization": "", "cookie": "token=secret"}, 401),
        ({"host": "localhost.example"}, 403),
        ({"origin": "http://127.0.0.1:8802"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_who_is_let_in(page, headers, status):
    response = await page.get("/calls", headers=headers)
    assert response.status_code == status
    assert response.headers["content-security-policy"].startswith("default-src 'none'")
    assert response.headers["referrer-policy"] == "no-referrer"
    assert ("x-proof-key" in response.headers) == (status == 200)
    assert "set-cookie" not in response.headers


async def test_calls_are_filtered_by_how_they_stand(world, store, page):
    add_call(store, "fine", server="docs")
    add_call(store, "wrong", status="error")
    add_call(store, "unsent", delivered="no", safe_to_retry=True)
    add_call(store, "rejected", delivered="yes", kind="server_error")
    add_call(store, "broke_off", delivered="yes", kind="timeout")
    abandon_call(world, "orphan")
    begin_call(store, "busy")
    assert await tools(page, standing="in_doubt") == ["orphan", "broke_off"]
    assert await tools(page, standing="failed") == ["orphan", "broke_off", "rejected", "unsent"]
    assert await tools(page, standing="running") == ["busy"]
    assert await tools(page, standing="error") == ["wrong"]
    assert await tools(page, server="docs") == await tools(page, tool="docs__fine") == ["fine"]
    files = (await got(page, "/charts", span="hour"))["servers"][1]
    assert [files[it] for it in ("server", "calls", "errors", "failed", "inDoubt")] == ["files", 5, 1, 2, 2]


async def test_pages_miss_and_repeat_nothing_as_calls_arrive(world, store, page):
    first = add_call(store, "echo")
    repeat_last_call(world, 99)
    newest = await got(page, "/calls")
    add_call(store, "late")
    rest = await got(page, "/calls", before=newest["older"])
    seen = [it["callId"] for it in newest["items"] + rest["items"]]
    assert seen == [*(f"call_{n}" for n in range(99, 0, -1)), first]
    assert rest["older"] is None


@pytest.mark.parametrize("span", ["hour", "day", "week", "month"])
async def test_latency_is_that_of_answered_calls(world, store, page, span):
    add_call(store, "echo")
    repeat_last_call(world, 1999)
    add_call(store, "stuck", kind="timeout")
    repeat_last_call(world, 500)
    [files] = (await got(page, "/charts", span=span))["servers"]
    assert (files["medianMs"], files["p95Ms"]) == pytest.approx((999, 1899), abs=1)
    assert sum(bar["calls"] for bar in files["bars"]) == 2501
    assert await got(page, "/count") == {"count": 100, "hasMore": True}


async def test_details_keep_large_integers_and_say_what_was_not_kept(store, page):
    call = add_call(store, "big", {"n": 2**53 + 1}, text="x" * 70_000)
    parts = (await got(page, f"/calls/{call}"))["parts"]
    assert parts == {"Arguments": '{\n  "n": 9007199254740993\n}', "Result": "(too large to keep)"}


async def test_a_finding_is_stored_listed_and_forgotten(world, store, page):
    path = f"/calls/{abandon_call(world, 'write')}/finding"
    assert (await page.put(path, json={"ran": False, "note": "No file."})).is_success
    assert await tools(page, has_finding=True) == ["write"]
    assert (await got(page, "/count"))["count"] == 0
    [line] = world.listed("calls")
    assert (line["finding"]["ran"], line["finding"]["note"], line["delivered"]) == (
        False,
        "No file.",
        "unknown",
    )
    assert "found: did not run" in world.cli("calls").stdout
    assert (await page.delete(path)).is_success
    assert (await got(page, "/count"))["count"] == 1


async def test_mistakes_are_answered_in_words(store, page):
    fine = add_call(store, "fine")
    answers = [
        await page.put(f"/calls/{fine}/finding", json={"ran": True}),
        await page.put("/calls/gone/finding", json={"ran": True}),
        await page.put(f"/calls/{fine}/finding", json={"ran": "maybe"}),
        await page.post(f"/calls/{fine}/approval"),
        await page.post(f"/calls/{fine}/finding/restore", json={"ran": True, "note": "", "by": "server"}),
        await page.post("/restart", content="{"),
        await page.get("/calls", params={"before": 2**70}),
        await page.get("/charts", params={"span": "year"}),
        await page.get("/sessions/gone"),
    ]
    assert [it.status_code for it in answers] == [409, 404, 400, 409, 400, 400, 400, 400, 404]
    assert "pruned" in answers[1].text


async def test_a_damaged_store_is_named(world, page):
    (world.state / "store").mkdir(parents=True)
    (world.state / "store/trunkline.db").write_text("not a database" * 100)
    response = await page.get("/calls")
    assert (response.status_code, "is damaged" in response.text) == (503, True)


async def test_a_roster_change_is_a_diff(store, page):
    store.roster_changes.add("hub:1", {"a": {"title": "Old"}, "b": {}}, {"a": {"title": "New"}})
    [change] = (await got(page, "/roster-changes"))["items"]
    assert [(it["name"], it["change"]) for it in change["tools"]] == [("a", "changed"), ("b", "removed")]
    assert [it["sign"] for it in change["tools"][0]["diff"]] == [" ", "-", "+", " "]


async def test_a_long_session_comes_newest_first_in_pages(store, page):
    call = {"tool_call_id": "1", "tool_name": "edit"}
    events = [
        *(ev.TextEnd(content=str(n)) for n in range(250)),
        ev.ToolStart(**call, diffs=[Diff(path="a.py", old_text="x", new_text="y")]),
        ev.ToolEnd(**call, is_error=False, output="Edited."),
    ]
    store.sessions.create(Heading("s/1", "events", "/", "Title"), events).close()
    assert [(it["title"], it["open"]) for it in (await got(page, "/sessions"))["items"]] == [("Title", False)]
    newest = await got(page, "/sessions/s%2F1")
    edit, *words = newest["items"] + (await got(page, "/sessions/s%2F1", before=newest["older"]))["items"]
    assert [it["text"] for it in words] == [str(n) for n in reversed(range(250))]
    assert (edit["standing"], edit["parts"]["Output"]) == ("ok", "Edited.")
    [shown] = edit["edits"]
    assert shown["title"] == "Edited a.py, at a line that is not known"
    assert [(it["sign"], it["number"]) for it in shown["lines"]] == [("-", None), ("+", None)]


async def test_an_undo_on_the_page_is_in_the_audit_trail(world, page, monkeypatch):
    path, heard = f"/calls/{abandon_call(world, 'write')}/finding", []
    monkeypatch.setattr(audit, "listeners", [lambda event, facts: heard.append(facts["finding"])])
    earlier = {"ran": False, "recordedAt": "2026-01-01T00:00:00.000Z"}
    await page.put(path, json={"ran": True})
    await page.post(f"{path}/restore", json=earlier | {"by": "user"})
    await page.post(f"{path}/restore", json=earlier)  # An earlier release's note, which does not count.
    assert heard == ["ran", "not_run", "withdrawn"]
