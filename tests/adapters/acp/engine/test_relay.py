"""What an agent sends is what the editor ends up with, live and after a load."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.adapters.acp.engine.agents import ask, call, change, text, update
from tests.support.driver import PlainGate
from trunkline.events import union as ev
from trunkline.events.commands import Answer
from trunkline.events.hub_parts import ALLOW_ONCE
from trunkline.events.ids import UniqueIds
from trunkline.events.parts import RunResult
from trunkline.interfaces.workspace import Workspace
from trunkline.sessions.laws.run import Run
from trunkline.store.journal import CleanStream, _condensed, is_stored
from trunkline.wire import codec, rpc
from trunkline_acp.engine.calls.tool_calls import Calls
from trunkline_acp.engine.handshake import Agent
from trunkline_acp.engine.requests import AgentRequests
from trunkline_acp.engine.translate import Translator
from trunkline_acp.front.handshake import Abilities
from trunkline_acp.front.v1.requests import EditorRequest
from trunkline_acp.front.v1.updates import GatewayUpdates, Updates

ZED = Abilities(terminal_cards=True)
RED = "\x1b[31mred\x1b[0m\n"
DIFF = {"type": "diff", "path": "/a", "oldText": "1", "newText": "2", "_meta": {"kind": "modify"}}
TERMINAL = [{"type": "terminal", "terminalId": "c"}]
PLAN = "# Plan\n" + "".join(f"{number}. Do **this** too, {'and more ' * 9}\n" for number in range(60))


def printing(data):
    return {"terminal_output": {"terminal_id": "c", "data": data}}


EXIT = {"terminal_exit": {"terminal_id": "c", "exit_code": 0, "signal": None}}
NEW_TERMINAL = {"kind": "execute", "content": TERMINAL, "_meta": {"terminal_info": {"terminal_id": "c"}}}
CALLS = {
    "described by an update": [
        call("c", "Terminal", name="Bash", status="pending", rawInput={}, **NEW_TERMINAL),
        change("c", title="ls\n  -l", rawInput={"command": "ls"}),
        ask("c", title="ls\n  -l", status="pending", content=TERMINAL, locations=[{"path": "/a"}]),
        change("c", _meta={"vendor": {"response": None}}),
        change("c", _meta=printing(RED)),
        change("c", status="completed", _meta=EXIT),
    ],
    "printed with its end": [
        call("c", "ls", status="in_progress", rawInput={"command": "ls"}, **NEW_TERMINAL),
        change("c", status="failed", _meta=printing(RED) | EXIT),
    ],
    "described by its request": [
        call("c", "Edit", kind="edit", status="pending", content=[], locations=[], rawInput={}),
        ask("c", title="a", content=[DIFF], locations=[{"path": "/a", "line": None}], rawInput={"a": 1}),
        change("c", status="completed", rawOutput=""),
    ],
    "with content that grows": [
        call("c", "bash", kind="execute", status="pending", rawInput={"cwd": "/"}),
        change("c", status="in_progress", title="ls", rawInput={"command": "ls " * 2000}),
        *(change("c", status="in_progress", content=text(it)) for it in ("*a", "*a", "*ab")),
        change("c", status="completed", rawOutput={"exit": 0}),
    ],
    "changed after its end": [
        call("c", "Edit", kind="edit", status="in_progress", newField=1),
        change("c", status="completed", content=text("```js\n1\n```")),
        change("c", content=[DIFF], title="Edited"),
    ],
    "a plan": [
        call("c", "Approve Plan", kind="switch_mode", status="pending"),
        ask("c", content=text(PLAN)),
        change("c", status="completed"),
    ],
}


def events_of(steps, *, has_editor=True):
    calls = Calls(Workspace(Path("/"), is_live=False), (), lambda tool: False, is_gateway=False)
    calls.shows_at_once = has_editor
    translator = Translator(Agent(), calls)
    gate = PlainGate(lambda event: heard.append(event))
    requests, events = AgentRequests(calls, lambda tool: False, gate, is_gateway=False), []
    run = Run(ev.RunStart(cause="prompt"), "acp", UniqueIds(), events.append)
    for step in steps:
        if "update" in step:
            heard = translator.translate(step["update"])
        else:
            peer = SimpleNamespace(send=lambda message: None)
            heard = []
            requests.open(rpc.Request(peer, 1, step["request"], step["params"]), heard.extend)
        for event in heard:
            run.admit(event)
            if isinstance(event, ev.PermissionRequest):
                run.answer(Answer(request_id=event.request_id, option_id="yes"))
    run.finish(RunResult(status="completed"))
    return events


def stored(events):
    kept = [it for it in events if is_stored(it)]
    stream = CleanStream()
    return [ev.parse_event(json.loads(line)) for it in _condensed(kept) for line in stream.encode(it)]


def steps_of(events, abilities=ZED, *, is_load=False):
    """What the editor is sent, in the form of an agent's steps."""
    front, steps = Updates("s", None, "/", abilities), []
    front.notices.is_replaying = is_load
    for event in stored(events) if is_load else events:
        steps += [{"update": it} for it in front.translate(event)]
        if isinstance(event, ev.PermissionRequest) and not is_load:
            asked = front.requests[event.request_id]
            steps.append({"request": asked.method, "params": asked.params()})
    return json.loads(json.dumps(steps))


def drawn(steps):
    """The one card, as Zed would have it."""
    card, meta, screen = {}, {}, ""
    for step in steps:
        fields = dict(step.get("update") or step["params"]["toolCall"])
        meta |= fields.pop("_meta", {})
        screen += meta.pop("terminal_output", {}).get("data", "")
        card |= fields
    return card | {"sessionUpdate": None, "_meta": meta, "screen": screen}


@pytest.mark.parametrize("has_editor", [True, False])
@pytest.mark.parametrize("name", CALLS)
def test_a_card_ends_up_as_the_agent_drew_it(name, has_editor):
    sent = CALLS[name]
    events = events_of(sent, has_editor=has_editor)
    live = steps_of(events)
    assert drawn(live) == drawn(steps_of(events, is_load=True)) == drawn(sent)
    assert [it for it in live if "request" in it] == [it for it in sent if "request" in it]


@pytest.mark.parametrize("name", CALLS)
def test_a_card_passes_through_a_second_gateway(name):
    writer = GatewayUpdates("s", None, "/", Abilities(is_gateway=True))
    calls = Calls(Workspace(Path("/")), (), lambda tool: False, is_gateway=True)
    reader = Translator(Agent(is_gateway=True), calls)
    updates = json.loads(
        json.dumps([it for event in events_of(CALLS[name]) for it in writer.translate(event)])
    )
    assert drawn(steps_of([event for it in updates for event in reader.translate(it)])) == drawn(CALLS[name])


def test_an_editor_gets_a_card_at_once_and_other_fronts_once_it_is_described():
    for has_editor, label in ((True, "Terminal"), (False, "ls\n  -l")):
        events = events_of(CALLS["described by an update"], has_editor=has_editor)
        assert events[1].label == label
        start = ev.with_updates(events)[1]
        assert (start.label, start.args, start.locations[0].path) == ("ls\n  -l", {"command": "ls"}, "/a")


def test_growing_content_is_shown_live_and_stored_once():
    events = events_of(CALLS["with content that grows"])
    assert [it["update"]["content"] for it in steps_of(events) if "content" in it["update"]] == [
        text(it) for it in ("*a", "*ab", "*ab")
    ]
    assert [it.type for it in stored(events) if "*a" in codec.to_text(it.to_wire())] == ["tool_end"]


def test_an_editor_without_terminal_cards_gets_the_output_as_text():
    card = drawn(steps_of(events_of(CALLS["printed with its end"]), Abilities()))
    assert (card["content"], card["_meta"]) == ([*text("```\nred\n```"), *text("Exit code 0")], {})


def test_an_id_that_is_used_again_gets_a_terminal_of_its_own():
    steps = steps_of(events_of(CALLS["printed with its end"] * 2))
    assert '"c"' not in json.dumps(steps[len(steps) // 2 :])
    assert drawn(steps[len(steps) // 2 :])["screen"] == RED


def test_what_is_not_a_call_arrives_as_it_was_sent():
    def chunk(content, kind="agent_message_chunk", **more):
        return update(
            kind, content={"type": "text", "text": content} if isinstance(content, str) else content, **more
        )

    image = {"type": "image", "data": "AA==", "mimeType": "image/png"}
    sent = [
        chunk("Hm", "agent_thought_chunk", messageId="t1"),
        chunk("So", "agent_thought_chunk", messageId="t2"),
        chunk("One", messageId="1", _meta={"phase": "commentary"}),
        chunk("Two", messageId="2"),
        chunk(image, messageId="2"),
        chunk(image, messageId="2"),
        chunk("", _meta={"usage": {"inputTokens": 1}}),
        update(
            "plan", entries=[{"content": "a", "status": "pending", "priority": "high", "_meta": {"a": 1}}]
        ),
        update("usage_update", used=1, size=9, cost={"amount": 0.5, "currency": "USD"}, _meta={"model": "m"}),
        update("invented", things=[None]),
    ]
    events = events_of(sent)
    assert steps_of(events) == steps_of(events, is_load=True) == sent
    assert [it.cost.amount for it in events if it.type == "context_usage"] == [0.5]


def test_a_plans_removal_reaches_only_an_editor_with_plans_by_id():
    entries = [{"content": "a", "status": "pending", "priority": "high"}]
    sent = [
        update("plan_update", plan={"type": "items", "planId": "p", "entries": entries}),
        update("plan_removed", planId="p"),
    ]
    events, with_plans = events_of(sent), Abilities(plans=True)
    assert steps_of(events, with_plans) == steps_of(events, with_plans, is_load=True) == sent
    assert steps_of(events, Abilities(), is_load=True) == [update("plan", entries=entries)]


def test_an_agent_cannot_use_our_keys_or_send_what_would_break_the_editor(monkeypatch):
    monkeypatch.setattr("trunkline_acp.protocol.CONTENT_CHARS", 200)
    sent = [
        call("c", "ls", kind="new kind", locations=[7], _meta={"trunkline/failure": {}, "a": 1}),
        change("c", status="completed", rawOutput="x" * 200),
    ]
    start, end = (it["update"] for it in steps_of(events_of(sent)))
    assert start == call("c", "ls", locations=[], _meta={"a": 1})["update"]
    assert (end["status"], "rawOutput" in end) == ("completed", False)


@pytest.mark.parametrize(
    "fields", [{"content": 5, "_meta": []}, {"_meta": {"terminal_info": 1, "terminal_exit": 1}}]
)
def test_an_events_engines_malformed_fields_do_not_end_the_session(fields):
    named = {"tool_call_id": "c", "tool_name": "t", "acp": fields}
    events = [ev.ToolStart(**named), ev.ToolEnd(**named, is_error=False)]
    assert drawn(steps_of(events))["title"] == "t"


@pytest.mark.parametrize("size", [1, 2, 5, 100])
def test_colours_act_in_a_terminal_card_and_other_sequences_are_spelt_out(size):
    kept = "\x1b[1;38;5;208ma\x1b[m\x1b[K\r"
    data = kept + "\x1b]52;c;AA==\x07\x1b[2J\x1b[1A\x9b0m\x1b[3"
    parts = [change("c", _meta=printing(data[at : at + size])) for at in range(0, len(data), size)]
    events = events_of([call("c", "ls", **NEW_TERMINAL), *parts, change("c", status="completed")])
    for is_load in (False, True):
        screen = drawn(steps_of(events, is_load=is_load))["screen"]
        assert screen == kept + r"\x1b]52;c;AA==\x07\x1b[2J\x1b[1A\x9b0m\x1b[3"


def preview(detail, **call_fields):
    start = ev.ToolStart(tool_call_id="c", tool_name="t", **call_fields)
    request = ev.PermissionRequest(request_id="r", title="?", detail=detail, options=[ALLOW_ONCE])
    [content] = EditorRequest(request, start, takes_forms=True).params()["toolCall"]["content"]
    return content["content"]["text"]


def test_any_engines_plan_is_shown_whole_as_markdown():
    assert preview(PLAN, kind="switch_mode") == PLAN


def test_an_mcp_calls_arguments_are_readable_and_none_hides_or_imitates_another():
    arguments = {"sql": "SELECT 1\nforce: no", "to": "a\u202eb", "ids": [1], "": " ", "force": True}
    assert preview(codec.to_text(arguments), args=arguments, server="s").split("\n")[1:-1] == [
        *("sql:", "  SELECT 1", "  force: no"),
        *("to: a\\u202eb", "ids: [1]", '"": " "', "force: true"),
    ]
    arguments = {"tall": "line\n" * 5000, "wide": "x" * 300_000, "path": "/etc"}
    shown = preview(codec.to_text(arguments), args=arguments, server="s")
    assert (len(shown) < 2300, shown.count("\n") < 27, shown.count("more characters")) == (True, True, 2)
    assert shown.endswith("\npath: /etc\n```")
