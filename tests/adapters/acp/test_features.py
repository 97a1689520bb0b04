"""What depends on the engine: capabilities, modes, models and prompt content. And titles, which do not."""

import pytest

from tests.support.editor import Failed
from trunkline.config.model import NamedEngine
from trunkline.events import commands as cmd
from trunkline.events import forms
from trunkline.events import union as ev
from trunkline.runtime.handshakes import RememberedHandshake
from trunkline.sessions.prompt.server_prompts import read_arguments
from trunkline_acp.engine.handshake import Agent
from trunkline_acp.engine.prompts import blocks_for
from trunkline_acp.front.capabilities import agent_capabilities, handshake_meta
from trunkline_acp.front.handshake import Abilities
from trunkline_acp.front.v1.updates import Updates

TEXT = {"type": "text", "text": "hear"}
AUDIO = {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"}
FILE = {"type": "resource", "resource": {"uri": "file:///a", "text": "1"}}
NOTE = "<gateway-note>\nMind.\n</gateway-note>\n\n"


def test_only_what_the_engine_has_is_advertised():
    theirs = {
        "promptCapabilities": {"audio": True},
        "sessionCapabilities": {"fork": {}, "status": {}, "systemPrompt": {"mode": {"override": {}}}},
        "_meta": {"vendor": {"x": 1}, "trunkline/failure": 1},
    }
    known, unknown = agent_capabilities({"agentCapabilities": theirs}), agent_capabilities(None)
    assert known["promptCapabilities"] == {"image": False, "audio": True, "embeddedContext": True}
    assert known["sessionCapabilities"] == unknown["sessionCapabilities"] | {
        "fork": {},
        "systemPrompt": {"mode": {"override": {}}},
    }
    assert known["_meta"] == {"vendor": {"x": 1}, "trunkline": {}}
    assert set(unknown["sessionCapabilities"]) == {
        "list",
        "resume",
        "close",
        "delete",
        "title",
        "systemPrompt",
    }
    assert handshake_meta({"_meta": {"read": 1}}) == {"steering": {"supported": False}, "read": 1}


def test_a_handshake_is_remembered_for_its_command_whatever_its_key(tmp_path, monkeypatch):
    def of(*command):
        return RememberedHandshake(NamedEngine("acp", "acp", None, list(command)))

    monkeypatch.setenv("TRUNKLINE_HOME", str(tmp_path))
    of("one", "--api-key", "first-secret-value").keep({"protocolVersion": 1})
    assert of("one", "--api-key", "second-secret-value").recall() == {"protocolVersion": 1}
    assert of("other").recall() is None
    [file] = (tmp_path / "engines").iterdir()
    file.write_text("{")
    assert of("one", "--api-key", "first-secret-value").recall() is None


def test_an_agent_gets_the_editors_blocks_or_else_what_it_takes_of_them():
    prompt = cmd.Prompt(text=NOTE + "hear /a", acp={"prompt": [TEXT, AUDIO, FILE]})
    as_sent = [{"type": "text", "text": NOTE}, TEXT, AUDIO, FILE]
    assert blocks_for(Agent(takes_audio=True, takes_embedded=True), prompt) == (as_sent, [])
    in_words = {"type": "text", "text": prompt.text}
    assert blocks_for(Agent(takes_audio=True), prompt) == ([in_words, AUDIO], [])
    blocks, [warning] = blocks_for(Agent(), prompt)
    assert (blocks, warning.code) == ([in_words], "no_audio")
    assert "acp" not in prompt.to_wire()


@pytest.mark.parametrize(
    ("names", "typed", "given", "left_over"),
    [
        (["a", "b"], "one two  three\nfour", {"a": "one", "b": "two  three\nfour"}, ""),
        (["a", "b"], '"New York" "it\'s"', {"a": "New York", "b": "it's"}, ""),
        (["a", "b"], '""', {"a": ""}, ""),
        (["a"], "", {}, ""),
        ([], "and be brief", {}, "and be brief"),
    ],
)
def test_a_server_prompts_arguments(names, typed, given, left_over):
    assert read_arguments(names, typed) == (given, left_over)


def test_a_visit_that_is_declined_is_not_reported_as_accepted():
    request = {
        "method": "elicitation/create",
        "params": {"mode": "url", "message": "Go", "url": "https://a.test"},
    }
    question = forms.question(request, "r", "c", "shop")
    for action, told in (("accept", "accept"), ("decline", "decline"), ("cancel", "decline")):
        assert forms.result(question, forms.value_in(question, {"action": action})) == {"action": told}


def test_a_plan_by_id_is_a_plain_plan_in_an_editor_without_those():
    update = {"sessionUpdate": "plan_update", "plan": {"type": "items", "planId": "p", "entries": []}}
    event = ev.EngineEvent(engine="acp", name="plan_update", acp=update)
    assert Updates("s", None, "/", Abilities(plans=True)).translate(event) == [update]
    assert Updates("s", None, "/", Abilities()).translate(event) == [{"sessionUpdate": "plan", "entries": []}]


async def test_a_title_and_folders_are_stored_and_listed(in_memory, world):
    async def listed():
        [entry] = (await editor.request("session/list"))["sessions"]
        return entry["title"], entry.get("additionalDirectories")

    editor = await in_memory({"one": [{"text": "1"}]})
    more = [str(world.root)]
    place = {"cwd": str(world.project), "mcpServers": []}
    session = {
        "sessionId": (await editor.request("session/new", **place, additionalDirectories=more))["sessionId"]
    }
    assert await editor.request("session/set_title", **session, title=" /mine\nnow ") == {
        "title": "/mine now"
    }
    await editor.request("session/prompt", **session, prompt=[{"type": "text", "text": "one"}])
    assert await listed() == ("/mine now", more)
    await editor.request("session/close", **session)
    await editor.request("session/set_title", **session, title="Closed")
    assert await listed() == ("Closed", more)
    await editor.load(session["sessionId"])
    assert await listed() == ("Closed", None)

    override = {"mode": "override", "content": [TEXT]}
    for code, method, params in [
        (-32602, "session/set_title", session | {"title": " \n"}),
        (-32002, "session/set_title", {"sessionId": "none", "title": "A"}),
        (-32602, "session/new", place | {"additionalDirectories": ["relative"]}),
        (-32602, "session/new", place | {"systemPrompt": override}),
        (-32602, "session/prompt", session | {"prompt": [AUDIO]}),
        (-32601, "session/fork", session | place),
        (-32601, "_vendor/thing", session),
    ]:
        with pytest.raises(Failed) as refusal:
            await editor.request(method, **params)
        assert refusal.value.code == code, method
