"""The handshake, and what a malformed request is told."""

import json
import subprocess

import pytest

from tests.support.editor import Failed
from tests.support.world import TRUNKLINE, until


async def test_an_unknown_version_gets_ours_and_only_what_works_is_advertised(world, launch):
    editor = await launch(*world.simulator({}), greet=False)
    with pytest.raises(Failed, match="Send initialize before"):
        await editor.open()
    result = await editor.request("initialize", protocolVersion=99)
    assert result["protocolVersion"] == 1
    assert result["agentCapabilities"] == {
        "_meta": {"trunkline": {}},
        "loadSession": True,
        "sessionCapabilities": {
            it: {} for it in ("list", "resume", "close", "delete", "title", "systemPrompt")
        },
        "promptCapabilities": {"image": True, "audio": False, "embeddedContext": True},
        "mcpCapabilities": {"http": True, "sse": True},
    }


async def test_each_malformed_request_names_its_cause_and_the_session_carries_on(world, launch):
    editor = await launch(*world.simulator({}))
    thread = await editor.open()
    audio = {"type": "audio", "data": "AA==", "mimeType": "audio/wav"}
    blob = {"type": "resource", "resource": {"uri": "zed://thing", "blob": "AA=="}}
    for method, params, code, cause in [
        ("session/fork", {}, -32601, "session/fork"),
        ("session/load", {"sessionId": "../nope", "cwd": "/", "mcpServers": []}, -32002, "no session"),
        (
            "session/load",
            {"sessionId": thread.id, "cwd": "/", "mcpServers": []},
            -32602,
            "belongs to the folder",
        ),
        ("session/close", {"sessionId": "nope"}, -32002, "no session"),
        ("session/list", {"cursor": "x"}, -32602, "cursor"),
        ("session/set_mode", {"sessionId": thread.id, "modeId": "x"}, -32602, "accept_edits, allow_all"),
        (
            "session/set_config_option",
            {"sessionId": thread.id, "configId": "x", "value": "y"},
            -32602,
            "model",
        ),
        ("authenticate", {"methodId": "x"}, -32602, "engine-key"),
        ("initialize", {"protocolVersion": "1"}, -32602, "protocolVersion"),
        ("session/new", {"mcpServers": []}, -32602, "cwd: Field required"),
        ("session/new", {"cwd": "relative", "mcpServers": []}, -32602, "absolute path"),
        ("session/new", {"cwd": "/no/such/folder", "mcpServers": []}, -32602, "/no/such/folder"),
        ("session/prompt", {"sessionId": "nope", "prompt": []}, -32002, "Send session/new"),
        (
            "session/prompt",
            {"sessionId": thread.id, "prompt": "hi"},
            -32602,
            "prompt: Input should be a valid list",
        ),
        ("session/prompt", {"sessionId": thread.id, "prompt": []}, -32602, "empty"),
        ("session/prompt", {"sessionId": thread.id, "prompt": [audio]}, -32602, "audio"),
        ("session/prompt", {"sessionId": thread.id, "prompt": [blob]}, -32602, "neither text nor an image"),
    ]:
        with pytest.raises(Failed, match=cause) as failure:
            await editor.request(method, **params)
        assert failure.value.code == code
    assert await thread.prompt("hi") == "You said: hi"


async def test_lines_that_are_no_request_get_an_error_and_notifications_get_nothing(in_memory):
    editor = await in_memory({})
    for line in (b"{oops", b"\xff\xfe", b"3", b"[1]", b'{"id":null,"method":"x"}', b"", b"  \r"):
        editor.write(line)
    editor.send(method="_vendor/thing", params={})
    editor.send(method="session/cancel", params={"sessionId": ["?"]})
    editor.send(id=12345, result={})
    await editor.open()
    codes = [message["error"]["code"] for message in editor.messages[1:-1]]
    assert codes == [-32700, -32700, -32600, -32600, -32600]


@pytest.mark.parametrize(
    ("padding", "limit"),
    [("x" * 5000, "limits.max_message_bytes"), (json.loads("[" * 30 + "]" * 30), "limits.max_nesting")],
    ids=["large", "deep"],
)
async def test_a_request_past_a_limit_is_refused_by_its_id(in_memory, padding, limit):
    limits = {"max_message_bytes": 4096, "max_nesting": 20}
    editor = await in_memory({}, {"limits": limits})
    thread = await editor.open()
    with pytest.raises(Failed, match=limit):
        await editor.request(
            "session/prompt", sessionId=thread.id, prompt=[], _meta={"id": 7, "pad": padding}
        )
    assert await thread.prompt("hi") == "You said: hi"


async def test_a_missing_engine_names_the_cure(launch):
    editor = await launch("--engine", "symphony", "--engine-command", "no-such-engine")
    with pytest.raises(Failed, match=r"'no-such-engine' was not found on PATH.*pipx install symphony-code"):
        await editor.open()


async def test_prompts_queue_in_order_up_to_a_limit(world, in_memory):
    script = {"first": [{"text": "one", "wait_for_file": "go"}]}
    editor = await in_memory(script, {"limits": {"max_queued_prompts": 1}})
    thread = await editor.open()
    first = thread.begin("first")
    await until(thread.text)
    second = thread.begin("second")
    with pytest.raises(Failed, match="max_queued_prompts"):
        await thread.begin("third")
    world.release()
    assert [await first, await second] == ["end_turn", "end_turn"]
    assert world.model_saw("user") == ["first", "second"]


def test_stdin_and_stdout_may_be_files_and_a_librarys_banner_stays_off_the_wire(world):
    (world.root / "sitecustomize.py").write_text("print('A banner')")
    (world.root / "in").write_text(
        '{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":1}}'
    )
    with open(world.root / "in") as stdin, open(world.root / "out", "w") as stdout:
        env = world.env | {"PYTHONPATH": str(world.root)}
        done = subprocess.run([TRUNKLINE, "acp"], stdin=stdin, stdout=stdout, stderr=subprocess.PIPE, env=env)
    assert (done.returncode, done.stderr) == (0, b"A banner\n")
    assert json.loads((world.root / "out").read_text())["result"]["protocolVersion"] == 1


def test_the_handshake_waits_for_no_heavy_import(world):
    greeting = '{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":1}}'
    env = world.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([TRUNKLINE, "acp"], input=greeting, capture_output=True, text=True, env=env)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "result" in json.loads(done.stdout)
    assert {"orjson", "pydantic", "mcp", "trunkline.events.union"} & imported == {"orjson"}
