"""Half an emoji reaches no engine."""

import json
import sys

import pytest

from tests.support.editor import words
from tests.support.world import ALLOW_ALL, builtin, mcp
from trunkline.wire import codec

HALF = "\ud83d"
SERVER = r"""
import json, sys
tool = {"description": "Cut \ud83d", "inputSchema": {"type": "object"}}
hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "instructions": "\ud83d"}
for request in filter(lambda it: "id" in it, map(json.loads, sys.stdin)):
    result = {
        "initialize": hello,
        "tools/list": {"tools": [tool | {"name": "cut"}, tool | {"name": "fail"}]},
        "cut": {"content": [{"type": "text", "text": "result \ud83d."}]},
    }.get(request.get("params", {}).get("name", request["method"]))
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "error \ude00."}}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


def test_only_lone_halves_are_replaced():
    value = {HALF: [f"{HALF}a\ude00{HALF}😀", "\\ud83d", HALF + "\ude00", "\ufeff", 2**70]}
    expected = {"\ufffd": ["\ufffda\ufffd\ufffd😀", "\\ud83d", "😀", "\ufeff", 2**70]}
    assert json.loads(codec.encode_for_engine(value).decode()) == expected


async def converse(editor, saw):
    # In ASCII, since the halves have no UTF-8 form.
    editor.send = lambda **message: editor.write(json.dumps({"jsonrpc": "2.0", **message}).encode())
    files = {"name": "files", "command": sys.executable, "args": ["-ISc", SERVER], "env": []}
    thread = await editor.open(files)
    assert await thread.prompt(f"go {HALF}") == "Done."
    assert "go \ufffd" in saw("user")[0]
    result, error = saw("tool")
    assert "result \ufffd." in result
    assert "error \ufffd." in error
    assert f"result {HALF}." in words(thread.cards()[0])


async def test_openseek_survives_one_in_a_prompt_a_tool_list_a_result_and_an_error(world, launch):
    script = {"go": [mcp("files__cut"), mcp("files__fail"), {"text": "Done."}]}
    await converse(await launch(*world.simulator(script), *world.config(ALLOW_ALL)), world.model_saw)


@pytest.mark.full
async def test_the_real_symphony_survives_them_too(world, launch, model):
    model.script = {"go": [builtin(f"mcp__hub__files__{it}") for it in ("cut", "fail")] + [{"text": "Done."}]}
    await converse(await launch("--engine", "symphony", *world.config(ALLOW_ALL)), model.saw)
