"""The real Symphony behind the ACP front, with a scripted model."""

import json

import pytest

from tests.support.editor import NOTICES, Failed, words
from tests.support.fixtures import OFFLINE_SYMPHONY
from tests.support.world import PIXEL, builtin, running, until

SYMPHONY = ("--engine", "symphony")
# More than a pipe holds. Symphony loses track of a command that is interrupted before it starts to read.
ONCE_IT_IS_READ = "seq 100000"
DONE = {"text": "Done."}


@pytest.fixture
async def thread(launch, model):
    return await (await launch(*SYMPHONY, capabilities=NOTICES)).open()


def configure(world, **settings):
    (world.home / ".symphony/config.json").write_text(json.dumps(OFFLINE_SYMPHONY | settings))


async def test_text_thoughts_images_and_slash_commands(model, thread):
    long = "a\u2028b\u0085c" * 30_000
    model.script = {
        "look": [{"reasoning": ["Let me ", "see."], "text": ["It is ", long]}],
        "bare": [{"text": "x", "usage": None}],
    }
    assert (
        await thread.prompt("look", {"type": "image", "data": PIXEL, "mimeType": "image/png"})
        == f"It is {long}"
    )
    assert thread.text("agent_thought_chunk") == "Let me see."
    assert PIXEL in json.dumps(model.requests[0]["messages"][-1])
    assert thread.events("done")[0]["result"]["stats"] == {
        "steps": 1,
        "promptTokens": 100,
        "outputTokens": 10,
    }

    await thread.prompt("bare")
    assert thread.events("turn_end")[-1]["usageMissing"] is True
    assert thread.events("done")[-1]["result"]["stats"] == {"steps": 1}

    assert "local:first" in await thread.prompt("/status")
    assert len(model.requests) == 2

    with pytest.raises(Failed, match="unsupported image"):
        await thread.begin("look", {"type": "image", "data": "AAAA", "mimeType": "text/plain"})
    with pytest.raises(Failed, match="could not be passed"):
        await thread.begin("look", {"type": "image", "data": "A", "mimeType": "image/png"})


async def test_a_search_gives_no_sign_of_a_file_that_may_not_be_read(world, launch, model):
    (world.project / "b.txt").write_text("pin one\npin two\n")
    (secret := world.project / "a.key").write_text("pin 1234\n" * 20)
    searches = [{"query": " pin 12"}, {"query": "a.key", "mode": "Files"}]
    searches += [{"query": "pin", "max_results": it} for it in (1, 2, 3, 21, 100)]
    model.script = {key: [*(builtin("search", **it) for it in searches), DONE] for key in ("first", "second")}
    editor = await launch(*SYMPHONY, *world.config({"rules": [{"read": "*.key", "action": "deny"}]}))
    seen = []
    for prompt in ("first", "second"):
        await (thread := await editor.open()).prompt(prompt)
        seen.append((model.saw("tool"), [it.get("structured") for it in thread.events("tool_end")]))
        secret.unlink(missing_ok=True)
    assert seen[0] == seen[1]
    assert seen[0][0][3] == "2 content matches (capped)\nb.txt:1:pin one\nb.txt:2:pin two"


async def test_only_memory_that_outlasts_the_session_asks_first(world, launch, model):
    configure(world, learning={"enabled": True})
    model.aside = {"text": '{"observations": []}'}  # Its review of a run would use up a step of the script.
    notes = [builtin("memory", action="add", target=it, text="Prefers tabs") for it in ("memory", " user")]
    editor = await launch(*SYMPHONY)
    for answer, is_kept in (("reject", False), ("allow_once", True)):
        model.script, editor.answer_with = {answer: [*notes, DONE]}, answer
        await (thread := await editor.open()).prompt(answer)
        assert [it["isError"] for it in thread.events("tool_end")] == [False, not is_kept]
        shared = (world.home / ".symphony/memories/global").rglob("*.md")
        assert any("Prefers tabs" in it.read_text() for it in shared) == is_kept
    assert len(editor.asks()) == 2


async def test_tools_show_their_diffs_places_and_real_outcome(world, model, thread):
    hello = world.project / "hello.py"
    hello.write_text("one\ntwo\n")
    (world.project / "build.log").write_text("error: it broke\n")
    model.script = {
        "go": [
            builtin("patch", path="hello.py", old_str="two", new_str="three"),
            builtin("search", query="three"),
            builtin("read_file", path="build.log"),
            builtin("read_file", path="missing.py"),
            builtin("patch", path="hello.py", old_str="absent", new_str="x"),
            builtin("bash", command="echo out; exit 3"),
            builtin("bash", command="sleep 30", timeout=1),
            {"tool_calls": [{"id": "call_1", "name": "read_file", "arguments": "{broken"}]},
            DONE,
        ]
    }
    thread.editor.answer_with = "allow_once"
    await thread.prompt("go")
    patch, search, _, _, no_match, exit_3, timed_out, _ = cards = thread.cards()
    assert [card["status"] for card in cards] == ["completed"] * 3 + ["failed"] * 5
    assert (patch["title"], patch["kind"], patch["locations"]) == (
        "Edit hello.py",
        "edit",
        [{"path": str(hello)}],
    )
    assert patch["content"][0] == {"type": "diff", "path": str(hello), "oldText": "two", "newText": "three"}
    assert patch["rawOutput"] == {"type": "edit", "added": 1, "removed": 1, "startLine": 2}
    assert search["locations"] == [{"path": str(hello), "line": 2}]
    assert search["rawOutput"]["matches"] == 1
    assert ([item["type"] for item in no_match["content"]], "rawOutput" in no_match) == (["content"], False)
    assert exit_3["rawOutput"] == {"type": "bash", "exitCode": 3}
    assert (
        "rawOutput" not in timed_out
    )  # Every call here has one id, and Symphony repeats the last exit code.


async def test_an_approval_is_asked_once_with_its_diff_and_covers_no_later_call(world, model, thread):
    (world.project / "a.txt").write_text("old\n")
    shell = builtin("bash", command="echo ran >> log")
    model.script = {"go": [shell, shell, builtin("write_file", path="a.txt", content="new\n"), DONE]}
    answer = thread.begin("go")
    ask = await thread.editor.next_ask()
    assert ask["params"]["toolCall"]["title"] == "echo ran >> log"
    thread.editor.answer(ask, "allow_once")
    thread.editor.answer(await thread.editor.next_ask(), "reject")  # The model has used the same id again.
    ask = await thread.editor.next_ask()
    diff = ask["params"]["toolCall"]["content"][0]
    assert (diff["oldText"], diff["newText"]) == ("old\n", "new\n")
    thread.editor.answer(ask, "reject")
    await answer
    assert len(thread.editor.asks()) == 3
    assert [(world.project / name).read_text() for name in ("log", "a.txt")] == ["ran\n", "old\n"]
    gates = [(end["gate"]["disposition"], end["gate"]["settlement"]) for end in thread.events("tool_end")]
    assert gates == [("allowed", "user"), ("denied", "user"), ("denied", "user")]


async def test_questions_are_answered_by_choice_or_declined_in_the_open(model, thread):
    choice = builtin("ask_user", question="Which?", choices=["SQLite", "Postgres"], default="SQLite")
    model.script = {"go": [choice, builtin("ask_user", question="What name?"), DONE]}
    thread.editor.answer_with = "1"
    await thread.prompt("go")
    [ask] = thread.editor.asks()
    assert [option["name"] for option in ask["params"]["options"]] == ["SQLite", "Postgres", "Do not answer"]
    picked, declined = model.saw("tool")
    assert (picked, "did not answer" in declined) == ("Postgres", True)
    assert "What name?" in words(thread.notices("question")[0])


async def test_an_interrupt_closes_text_questions_and_commands(world, model, thread):
    model.script = {
        "stream": [{"text": "partial", "hold": True}],
        "ask": [builtin("bash", command="true")],
        "shell": [builtin("bash", command=f"cat; {ONCE_IT_IS_READ}; touch reading; sleep 60")],
    }
    for prompt, reached in [
        ("stream", thread.text),
        ("ask", thread.editor.asks),
        ("shell", (world.project / "reading").exists),  # `cat` has ended, so it had no protocol to swallow.
    ]:
        thread.editor.answer_with = "allow_once" if prompt == "shell" else None
        answer = thread.begin(prompt)
        await until(reached)
        thread.cancel()
        assert await answer == "cancelled"
        assert {card["status"] for card in thread.cards()} <= {"failed"}
    model.script = {}
    await thread.prompt("/status")
    await thread.prompt("last")
    assert "sleep 60" in model.saw("user")[-1]
    assert thread.notices() == []


async def test_closing_ends_a_running_shell_command(world, model, thread):
    model.script = {"go": [builtin("bash", command=f"{ONCE_IT_IS_READ}; sleep 600")]}
    thread.editor.answer_with = "allow_once"
    answer = thread.begin("go")
    await until(lambda: running(thread.editor.family(), "600"))
    await thread.editor.close()
    assert await answer == "cancelled"


async def test_provider_errors_and_retries(model, thread):
    model.script = {
        "denied": [{"status": 401, "message": "bad key"}],
        "busy": [{"status": 429, "message": "slow down"}, {"text": "Hel", "drop": True}, {"text": "Hello."}],
    }
    with pytest.raises(Failed, match="bad key"):
        await thread.begin("denied")
    await thread.prompt("busy")
    assert [event["phase"] for event in thread.events("status")] == [
        "rate_limited",
        "recovered",
        "retrying",
        "recovered",
    ]
    assert [event["content"] for event in thread.events("text_end")] == ["Hello."]
    assert "void" in words(thread.notices("text_retracted")[0])


@pytest.mark.full
async def test_a_subagents_text_and_ending_stay_its_own(model, thread):
    model.script = {
        "delegate": [
            builtin("spawn_agent", prompt="measure", label="m", background=False),
            {"text": "Parent."},
        ],
        "measure": [builtin("bash", command="echo 2"), {"text": "Child."}],
    }
    thread.editor.answer_with = "allow_once"
    assert await thread.prompt("delegate") == "Parent."
    spawn, shell = thread.events("tool_start")
    assert shell["parentToolCallId"] == spawn["toolCallId"] != shell["toolCallId"]
    assert thread.events("tool_output")[0]["toolCallId"] == shell["toolCallId"]
    assert [task["status"] for task in thread.events("task_progress")] == ["running", "completed"]
    assert [card["status"] for card in thread.cards()] == ["completed", "completed"]
    assert [ask["params"]["toolCall"]["toolCallId"] for ask in thread.editor.asks()] == [shell["toolCallId"]]


async def test_the_users_flags_rules_and_limits_hold(world, launch, model):
    configure(
        world,
        approvals={"deny": ["echo no*"]},
        harness={"max_turns": 1, "context_limits": {"local:second": 8000}},
    )
    model.script = {"go": [builtin("bash", command="echo no")]}
    engines = {"work": {"kind": "symphony", "args": ["--model", "local:second", "--unattended"]}}
    thread = await (await launch("--engine", "work", *world.config({"engines": engines}))).open()
    assert await thread.begin("go") == "max_turn_requests"
    assert model.requests[0]["model"] == "second"
    assert thread.updates("usage_update")[0]["size"] == 8000
    assert thread.events("tool_end")[0]["gate"] == {
        "disposition": "denied",
        "origin": "engine",
        "settlement": "rule",
    }


@pytest.mark.full
async def test_events_after_done_do_not_disturb_the_next_run(world, launch, model):
    configure(world, learning={"enabled": True, "max_lessons": 200})
    model.script = {"ping": [{"text": "pong"}]}
    thread = await (await launch(*SYMPHONY)).open()
    assert await thread.prompt("ping") == "pong"
    await until(lambda: len(model.requests) > 1)
    assert await thread.prompt("ping") == "pong"
