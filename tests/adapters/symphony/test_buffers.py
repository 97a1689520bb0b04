"""What the real Symphony gains: the editor's buffers, and the images in MCP results."""

import json

import pytest

from tests.support.buffers import FILES, Buffers
from tests.support.world import ALLOW_ALL, PIXEL, builtin, editors_server

pytestmark = pytest.mark.full
SYMPHONY = ("--engine", "symphony")
DONE = {"text": "Done."}


async def test_it_reads_and_edits_through_the_editor_and_uses_the_disk_where_that_cannot(
    world, launch, model
):
    project, outside = world.project, world.home / "outside.txt"
    for name in ("a.txt", "b.txt", "locked.txt", "late.txt"):
        (project / name).write_text("saved\n")
    (project / "link.txt").symlink_to("a.txt")
    (project / "latin.txt").write_bytes(b"caf\xe9 saved\n")
    editor = await launch(*SYMPHONY, capabilities=FILES)
    buffers = Buffers(editor)
    buffers.unsaved, buffers.read_only = dict.fromkeys(("a.txt", "b.txt"), "saved\ntyped\n"), {"locked.txt"}

    def patch(path, old="saved"):
        return builtin("patch", path=path, old_str=old, new_str="edited")

    def change_unnoticed():
        (project / "late.txt").write_text("saved\nby a command\n")
        buffers.unsaved["late.txt"] = "saved\n"

    model.script = {
        "go": [
            builtin("read_file", path="a.txt", offset=2),
            patch("link.txt", "typed"),
            builtin("write_file", path="b.txt", content="new\n"),
            builtin("write_file", path="deep/er/c.txt", content=""),
            builtin("write_file", path="~/outside.txt", content="out\n"),
            builtin("read_file", path="late.txt"),
            patch("late.txt") | {"before": change_unnoticed},
            *(patch("locked.txt"), patch("latin.txt"), patch("missing.txt"), patch("a.txt", "absent"), DONE),
        ]
    }
    thread = await editor.open()
    await thread.set("mode", "allow_all")
    await thread.prompt("go")
    assert model.saw("tool")[0] == "   2|typed\n"
    assert [card["status"] for card in thread.cards()] == ["completed"] * 7 + ["failed"] * 4
    assert "It is read-only." in model.saw("tool")[7]
    assert thread.cards()[2]["content"][0]["oldText"] == "saved\ntyped\n"
    assert thread.cards()[4]["content"][0]["path"] == str(outside)
    assert buffers.written == ["a.txt", "b.txt", "c.txt"]
    assert {path.name: path.read_bytes() for path in [*project.rglob("*.txt"), outside]} == {
        "a.txt": b"saved\nedited\n",
        "link.txt": b"saved\nedited\n",
        "b.txt": b"new\n",
        "c.txt": b"",
        "outside.txt": b"out\n",
        "late.txt": b"edited\nby a command\n",
        "locked.txt": b"saved\n",
        "latin.txt": b"caf\xe9 saved\n",
    }


async def test_an_image_reaches_a_model_that_takes_it_and_does_not_stop_one_that_refuses(
    world, launch, model
):
    blocks = [{"type": "text", "text": "A dot."}, {"type": "image", "data": PIXEL, "mimeType": "image/png"}]
    show = builtin("mcp__hub__files__raw", result={"content": blocks})
    refusal = {"status": 400, "message": "This model takes no images."}
    model.script = {"look": [show, DONE], "again": [refusal, DONE]}
    thread = await (await launch(*SYMPHONY, *world.config(ALLOW_ALL))).open(editors_server())
    assert [await thread.prompt(it) for it in ("look", "again", "again")] == ["Done."] * 3
    sent = [json.dumps(request) for request in model.requests[1:]]
    assert [f"data:image/png;base64,{PIXEL}" in it for it in sent] == [True, True, False, False]
    assert model.saw("tool") == ["A dot.\n[an image, which this model did not accept]"]
