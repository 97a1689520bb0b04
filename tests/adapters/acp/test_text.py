"""Prompts in, and text out."""

import json

import pytest

from tests.support.editor import NOTICES, words
from tests.support.world import ALLOW_ALL, editors_server, full, mcp, until

AWKWARD = "a\u2028b\u2029c\u0085d\r\ne 😀"


def line(event, **fields):
    return json.dumps({"event": event, **fields})


async def test_the_answer_to_session_new_is_the_first_line_that_names_the_session(world, launch):
    early, engine = line("session_error", error="early"), world.simulator({})[3]
    (world.root / "engine").write_text(f"#!/bin/sh\necho 'Welcome!'\necho '{early}'\nexec {engine} \"$@\"")
    (world.root / "engine").chmod(0o755)
    editor = await launch("--engine-command", "./engine", capabilities=NOTICES)
    thread = await editor.open(editors_server("noisy", "--noisy"))
    await until(thread.notices)
    assert (
        next(it for it in editor.messages if thread.id in json.dumps(it))["result"]["sessionId"] == thread.id
    )
    assert len(thread.updates("available_commands_update")) == 1
    assert await thread.prompt("hi") == "You said: hi"
    assert len(thread.updates("available_commands_update")) == 1
    assert "Welcome!" in [event["data"] for event in thread.events("engine_event")]


async def test_all_text_precedes_the_answer_when_it_comes_in_one_write_and_the_editor_is_slow(world, launch):
    pieces = [f"{number:04d}" * 500 for number in range(1000)]
    burst = [line("assistant_delta", content=piece) for piece in pieces]
    ending = line("agent_finished", answer="".join(pieces))
    editor = await launch(
        *world.simulator({"go": [{"raw": ["\n".join([*burst, ending])], "wait_for_file": "never"}]})
    )
    thread = await editor.open()
    editor.reading.clear()
    answer = thread.begin("go")
    await until(world.model_steps)
    editor.reading.set()
    assert await answer == "end_turn"
    assert thread.text() == "".join(pieces)
    assert "result" in editor.messages[-1]


async def test_deltas_that_come_in_one_write_keep_their_bounds_and_their_place(world, launch):
    first, second, third = (line("assistant_delta", content=text) for text in ("a", "b", "c"))
    lines = [first, second, "a log line", third, line("reasoning_delta", content="hm"), first, second]
    editor = await launch(*world.simulator({"go": [{"raw": ["\n".join(lines)]}]}))
    thread = await editor.open()
    await thread.prompt("go")
    chunks = thread.updates("agent_message_chunk", "agent_thought_chunk")
    assert [it["content"]["text"] for it in chunks] == ["a", "b", "c", "hm", "a", "b"]
    recorded = [it.get("delta") or it.get("data") for it in thread.events()]
    assert [it for it in recorded if isinstance(it, str)] == ["a", "b", "a log line", "c", "hm", "a", "b"]
    assert (await editor.load(thread.id)).text() == "abcab"
    assert b"fragments" not in world.stored_bytes()


async def test_text_in_the_write_that_ends_a_run_is_not_the_answer_to_a_waiting_prompt(world, launch):
    ending = "\n".join([line("agent_finished", answer="1"), line("assistant_delta", content="late")])
    steps = [{"wait_for_file": "go", "tool_calls": [{"name": "none"}]}, {"raw": [ending], "hang": True}]
    editor = await launch(*world.simulator({"one": steps}), capabilities=NOTICES)
    thread = await editor.open()
    answers = [thread.begin("one"), thread.begin("/tools")]
    await thread.set("mode", "ask")  # Its answer shows that both prompts have been read.
    world.release()
    assert [await it for it in answers] == ["end_turn", "end_turn"]
    kinds = [it.get("code", it["type"]) for it in thread.events() if it["type"] in ("notice", "run_start")]
    assert kinds == ["run_start", "between_runs", "run_start"]


@pytest.mark.full
async def test_an_editor_that_stops_reading_stops_the_engine(world, launch):
    flood = [{"text": "x" * 1000, "repeat": 40_000, **mcp("files__echo")}]
    editor = await launch(*world.simulator({"go": flood}), *world.config(ALLOW_ALL))
    thread = await editor.open(editors_server())
    editor.reading.clear()
    answer = thread.begin("go")
    sizes = []

    def recording_has_stalled():
        sizes.append((world.records / f"{thread.id}.jsonl").stat().st_size)
        return sizes[-1] > 10**6 and sizes[-100:] == [sizes[-1]] * 100

    editor.process.stdout._transport.pause_reading()
    await until(recording_has_stalled)
    assert sizes[-1] < 4 * 10**6
    assert world.ran() == []
    thread.cancel()
    editor.process.stdout._transport.resume_reading()
    editor.reading.set()
    assert await answer == "cancelled"


@pytest.mark.parametrize("megabytes", [1, full(5)])
async def test_megabytes_and_unicode_line_breaks_cross_every_pipe_unchanged(world, launch, megabytes):
    big = AWKWARD * 52_000 * megabytes
    assert len(big.encode()) > megabytes * 10**6
    script = {"echo": [mcp("files__echo", text=big), {"text": big}]}
    editor = await launch(*world.simulator(script), *world.config(ALLOW_ALL))
    thread = await editor.open(editors_server())
    assert await thread.prompt(f"echo {big}") == big
    assert world.model_saw("user") == [f"echo {big}"]
    assert world.server_log("ran")[0]["arguments"] == {"text": big}
    assert thread.cards()[0]["rawOutput"]["structuredContent"] == {"text": big}


async def test_a_character_cut_between_two_reads_arrives_whole(in_memory):
    editor = await in_memory({})
    thread, other = await editor.open(), await editor.open()
    params = {"sessionId": thread.id, "prompt": [{"type": "text", "text": "😀"}]}
    request = json.dumps(
        {"id": "cut", "method": "session/prompt", "params": params}, ensure_ascii=False
    ).encode()
    cut = request.index("😀".encode()) + 2
    # The other session's answer shows that the gateway has read the first half.
    other_answer = other.begin("hi")
    editor.process.stdin.write(request[:cut])
    await other_answer
    editor.write(request[cut:])
    await editor.expect("cut", "session/prompt")
    assert thread.text() == "You said: 😀"


async def test_links_become_paths_and_embedded_files_follow_the_text(world, in_memory):
    thread = await (await in_memory({})).open()
    await thread.prompt(
        "Compare",
        {"type": "resource_link", "name": "x", "uri": "file:///src/my%20caf%C3%A9%23.py#L3:9"},
        "with ",
        {"type": "resource", "resource": {"uri": "file://localhost/b.md", "text": "```\ncode\n```"}},
        {"type": "resource_link", "name": "y", "uri": "https://example.com/a%20b"},
    )
    assert world.model_saw("user") == [
        "Compare /src/my café#.py#L3:9 with /b.md https://example.com/a%20b\n\n"
        "Contents of /b.md:\n````\n```\ncode\n```\n````"
    ]


@pytest.mark.parametrize("capabilities", [NOTICES, {}], ids=["notices", "cards"])
async def test_what_comes_between_prompts_is_a_notice_and_not_the_next_answer(world, launch, capabilities):
    late = [
        line("background_notice", content="job 7 ended"),
        line("assistant_delta", content="an afterthought"),
        line("agent_finished", answer="an afterthought"),
    ]
    editor = await launch(
        *world.simulator({"one": [{"text": "1", "raw_after": ["\n".join(late)]}]}), capabilities=capabilities
    )
    thread = await editor.open()
    assert await thread.prompt("one") == "1"
    await thread.set("mode", "ask")  # Its answer follows what came in the write that ended the run.
    assert bool(thread.notices()) == bool(capabilities)
    assert await thread.prompt("two") == "You said: two"
    assert [words(notice) for notice in thread.notices()] == ["job 7 ended", "an afterthought"]
    assert {notice["sessionUpdate"] for notice in thread.notices()} == {
        "notice" if capabilities else "tool_call"
    }
