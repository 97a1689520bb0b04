"""Sessions that openseek made by itself."""

import json
import os
import shlex

import pytest

from tests.support.driver import Driver, each, lawful, statuses
from tests.support.world import PIXEL, builtin
from trunkline.events import commands as cmd
from trunkline.events.prompt_text import prefixed
from trunkline.events.union import SteeringInjected
from trunkline.interfaces.engine import EngineError
from trunkline.wire.limits import Limits
from trunkline_openseek.engine.engine import OpenseekEngine


def archive(*argv, **env):
    return OpenseekEngine.archive(["openseek", *argv], env, Limits())


def store(root, session_id, *items, version=1, tail=""):
    path = root / "sessions" / session_id / f"openseek_session-{session_id}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    records = [{"sequence": n, "item": {"kind": k, "payload": p}} for n, (k, p) in enumerate(items, 1)]
    lines = [{"version": version, "id": session_id}, *records]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines) + tail)
    return path


def user(content):
    return "user", {"content": content}


def final_diffs(events):
    pairs = zip(each(events, "tool_start", "diffs"), each(events, "tool_end", "diffs"), strict=True)
    return [end or start for start, end in pairs]


@pytest.mark.parametrize("generation", "ABC")
async def test_history_gives_the_live_cards_and_each_answer_once(world, generation):
    plan = builtin("plan", steps=[{"title": "Do it", "status": "pending"}])
    (world.project / "b.txt").write_text("one\n")
    edit = builtin("edit", path="b.txt", old_string="one", new_string="two", start_line=1)
    script = {
        "first": [
            {"reasoning": "Hm.", "text": "Planned.", "wait_for_file": "go", **plan},
            builtin("write", path="a.txt", content="one\n"),
            edit,
            builtin("read", path="missing"),
            {"text": "Edited."},
        ],
        "second": [builtin("finish", answer="Finished.")],
        "aim": [builtin("goal", status="met"), {"text": "Met."}],
    }
    argv = shlex.split(world.simulator(script, generation=generation)[3])
    async with Driver(world, OpenseekEngine, argv) as driver:
        driver.begin(prefixed("first\nin full", [SteeringInjected(source="s", preview="A note.")]))
        await driver.reach("text_delta")
        driver.send(cmd.Steer(text="also"))
        driver.engine.write({"command": "unknown"})  # Its error shows that the steer has been read.
        await driver.reach("notice")
        world.release()
        live = await driver.finish()
        await driver.run(cmd.SetGoal(text="aim", auto=True), "second")
        await driver.run(cmd.Compact())
    (world.project / "a.txt").write_text("today")
    [session] = await archive().sessions(world.project)
    assert (session.id, session.cwd, session.title) == ("s1", world.project, "first")
    events = lawful(await archive().history("s1", world.project))

    assert each(events, "run_start", "cause") == ["prompt", "prompt", "goal"]
    assert [it and it["text"] for it in each(events, "run_start", "prompt")] == [
        "first\nin full",
        "second",
        None,
    ]
    assert each(events, "text_end", "content") == ["Planned.", "Edited.", "Finished.", "Met."]
    assert each(events, "tool_start", "toolName") == ["write", "edit", "read", "goal"]
    for variant, keys in {"tool_start": "label kind locations", "tool_end": "isError output"}.items():
        for key in keys.split():
            assert each(events, variant, key)[:3] == each(live, variant, key)
    final_diffs(live)[1][0].pop("line", None)  # Only the file of that time could tell.
    assert final_diffs(events)[:3] == final_diffs(live)
    assert each(events, "plan", "entries") == [[{"content": "Do it", "status": "pending"}]]
    assert (each(events, "reasoning_delta", "delta"), each(events, "human_input", "text")) == (
        ["Hm."],
        ["also"],
    )
    assert (each(events, "goal", "state"), events[-1]["type"]) == (["active", "cleared"], "compacted")


async def test_every_ending_a_killed_turn_an_image_and_a_torn_line(tmp_path):
    endings = [
        ({"kind": "finished", "message": "[context ceiling] full"}, "max_tokens"),
        ({"kind": "finished", "message": "[context ceiling] quoted", "verbatim": True}, "completed"),
        ({"kind": "context_yield", "message": "full"}, "max_tokens"),
        ({"kind": "failed", "message": "max steps exhausted"}, "max_steps"),
        ({"kind": "max_steps_exhausted"}, "max_steps"),
        ({"kind": "interrupted", "message": "cancelled"}, "cancelled"),
        ({"kind": "aborted", "message": "no"}, "failed"),
        ({"kind": "new"}, "failed"),
    ]
    call = {"id": "c", "name": "shell", "arguments": '{"cmd":"make"}'}
    store(
        tmp_path / ".openseek",
        "s",
        *(item for terminal, _ in endings for item in (user("go"), ("terminal", terminal))),
        user("killed"),
        ("assistant", {"content": "Twice.", "tool_calls": [], "is_replay": True}),
        ("assistant", {"content": "", "tool_calls": [call]}),
        user([{"type": "text", "text": "look"}, {"type": "image", "media_type": "image/png", "data": PIXEL}]),
        tail='{"sequence":99,"item":{"kind":"terminal","payload":{"kind":"finished","message":"x"}}}',
    )
    events = lawful(await archive().history("s", tmp_path))
    assert statuses(events) == [status for _, status in endings] + ["failed", "failed"]
    assert "may have run" in each(events, "tool_end", "output")[0]
    assert each(events, "run_start", "prompt")[-1]["attachments"][0]["data"] == PIXEL
    assert "Twice." not in each(events, "text_end", "content")


async def test_only_resumable_sessions_under_the_root_are_found(world):
    root, cwd = world.root / "common", world.project
    os.utime(store(root, "old", user("a")), (5, 5))
    store(root, "new", user("b"))
    store(root, "new-sr-1", user("c"))
    store(root, "future", user("d"), version=2)
    store(root, "..", user("outside"))
    common = archive("--session-root", "../common")
    new, old = await common.sessions(cwd)
    assert (new.id, new.cwd, old.updated) == ("new", None, 5)
    assert await archive(OPENSEEK_SESSION_ROOT=str(root)).sessions(cwd) == [new, old]
    for session_id in ("new-sr-1", "..", "../sessions/new", "", "a\0", "x" * 300, "unknown"):
        assert await common.history(session_id, cwd) is None
    with pytest.raises(EngineError, match="format"):
        await common.history("future", cwd)
    assert (await archive().sessions(cwd), list(cwd.iterdir())) == ([], [])
    store(cwd / ".openseek", "kept", user("e"))
    assert await archive("--no-session").sessions(cwd) == []
