"""openseek logs a `write` and has done it before anybody can look, yet its card must be true."""

import json
import time

import pytest

from tests.support.editor import words
from tests.support.world import builtin
from trunkline.events import union as ev
from trunkline.interfaces.workspace import Workspace
from trunkline_openseek.engine import builtin_tools
from trunkline_openseek.engine.log_follower import LoggedCall
from trunkline_openseek.engine.old_texts import OldTexts


def diffs(card):
    return [(it["oldText"], it["newText"]) for it in card["content"] if it["type"] == "diff"]


def write(path, content="new\n"):
    """The pause stands for the time that a model takes."""
    return {"text": "Writing.", "delay": 0.2, **builtin("write", path=path, content=content)}


@pytest.fixture
def old_texts(tmp_path):
    (tmp_path / "a").write_text("old\n")
    return OldTexts(Workspace(tmp_path), is_live=True)


def logged(name, began_in=0.01, **arguments):
    began = time.time() + began_in
    return LoggedCall(1, "c", name, arguments, began_at=began, ended_at=began + 0.001)


def test_a_copy_taken_while_the_model_is_asked_is_the_old_text(old_texts, tmp_path):
    old_texts.watch()
    call = logged("write", began_in=0)
    (tmp_path / "a").write_text("new\n")
    old_texts.look_at("a")
    assert old_texts.before(call, "a", "new\n") == "old\n"


def test_what_the_file_holds_after_the_write_is_not_its_old_text(old_texts):
    call = logged("write", began_in=-1)
    old_texts.look_at("a")
    assert old_texts.before(call, "a", "old\n") is None


def test_a_copy_from_before_a_command_or_from_long_ago_is_not_believed(old_texts):
    old_texts.watch()
    assert old_texts.before(logged("write", began_in=60), "a") is None
    old_texts.call_ended(logged("shell", cmd="sed -i s/old/other/ a"), "")
    assert old_texts.before(logged("write", began_in=0.02), "a") is None


def test_the_calls_just_before_tell_what_a_stored_write_replaced(tmp_path):
    old_texts = OldTexts(Workspace(tmp_path), is_live=False)
    whole = "1 |one\n2 |\n<system>start_line=1 shown_lines=2 total_lines=2 truncated=false</system>"
    old_texts.call_ended(logged("read", path="a"), whole)
    old_texts.call_ended(logged("read", path="b"), whole.replace("total_lines=2", "total_lines=9"))
    old_texts.call_ended(logged("edit", path="a", old_string="one", new_string="two"), "ok: replaced 1 ")
    assert [old_texts.before(logged("write"), name) for name in "ab"] == ["two\n", None]


@pytest.mark.parametrize(
    ("output", "brief", "is_error", "code"),
    [
        ("out\n<system>exit=0</system>", "ls", False, 0),
        ("<system>exit=0</system>\n<system>exit=3</system>", "ls → exit 3", True, 3),
        ("<system>exit=7</system>", "ls → bg bg-1", False, None),
        ("<system>exit=7</system>", "ls", False, None),
    ],
)
def test_an_exit_code_is_the_engines_and_never_the_commands_own_claim(output, brief, is_error, code):
    end = ev.ToolEnd(tool_call_id="c", tool_name="shell", is_error=is_error, output=output)
    builtin_tools.add_exit_code(end, brief)
    assert end.structured == (None if code is None else {"exitCode": code})


async def test_an_overwrite_has_its_old_text_or_says_that_it_is_unknown(world, launch):
    (world.project / "seen.txt").write_text("old\n")
    (world.project / ".unseen").write_text("hidden\n")
    script = {"go": [write("seen.txt"), write(".unseen"), write("fresh.txt"), {"text": "Done."}]}
    thread = await (await launch(*world.simulator(script, generation="A"))).open()
    await thread.prompt("go")
    for cards in (thread.cards(), await thread.prompt("/changes") and thread.cards()):
        *overwrites, fresh = cards
        assert diffs(fresh) == [(None, "new\n")]
        for card, old in zip(overwrites, ("old\n", "hidden\n"), strict=True):
            # Which of the two depends on who is quicker, but it is never a new file.
            assert diffs(card) == [(old, "new\n")] or (not diffs(card) and "is unknown" in words(card))


async def test_changes_has_the_files_of_an_edits_file(world, launch):
    (world.project / "a.txt").write_text("one\n")
    edits = [{"file": "a.txt", "old_string": "one", "new_string": "two"}]
    (world.project / "e.json").write_text(json.dumps(edits))
    script = {"go": [builtin("multi_edit", edits_file="e.json"), {"text": "Done."}]}
    thread = await (await launch(*world.simulator(script, generation="A"))).open()
    await thread.prompt("go")
    await thread.prompt("/changes")
    assert [(card["title"], diffs(card)) for card in thread.cards()] == [("a.txt", [("one", "two")])]
