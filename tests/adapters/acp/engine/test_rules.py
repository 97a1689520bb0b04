"""An agent's own requests, and what it does through the editor, under the session's rules and modes."""

import os

import pytest

from tests.adapters.acp.engine.agents import YES_OR_NO, agent, ask, call, change, sent
from tests.support.buffers import FILES, Buffers
from tests.support.editor import words
from tests.support.world import until
from trunkline.events.parts import Diff
from trunkline_acp.engine.gate.uses import line_of_terminal, use_of_call
from trunkline_acp.engine.requests import unified
from trunkline_acp.engine.wire import CallReport

RULES = [
    {"command": "make*", "action": "allow"},
    {"command": "rm *", "action": "deny"},
    {"edit": "locked/**", "action": "deny"},
    {"read": "*.key", "action": "deny"},
]
ALWAYS = [{"optionId": "ever", "name": "Ever", "kind": "allow_always"}, *YES_OR_NO]


def diff(path):
    return [{"type": "diff", "path": path, "newText": ""}]


@pytest.mark.parametrize(
    ("reports", "expected"),
    [
        ([{"kind": "execute", "title": "ls"}], ("", [], [])),
        ([{"kind": "execute", "rawInput": {"command": ["/bin/bash", "-lc", "a; b"]}}], ("a; b", [], [])),
        ([{"kind": "execute", "rawInput": {"command": ["./bash", "-c", "a"]}}], ("./bash -c a", [], [])),
        (
            [{"kind": "execute", "rawInput": {"command": "a", "env": {"B #": "c d"}}}],
            ("B__='c d'; a", [], []),
        ),
        (
            [{"locations": [{"path": "/a"}]}, {"kind": "edit", "content": diff("/b")}],
            (None, ["/a", "/b"], []),
        ),
        ([{"kind": "edit", "rawInput": {"files": [{"movePath": "l/../b"}]}}], (None, ["l/../b"], [])),
        ([{"kind": "edit", "rawInput": {"path": " ~"}}], (None, [" ~", os.path.expanduser("~")], [])),
        ([{"kind": "search", "rawInput": {"pattern": "a"}}], (None, [], [""])),
        ([{"kind": "switch_mode"}, {"kind": "edit"}], None),
        ([{"kind": "execute"}, {"_meta": {"is_mcp_tool_call": True}}], None),
    ],
)
def test_what_a_call_would_do(reports, expected):
    use = use_of_call(*(CallReport.from_wire({"toolCallId": "c", **it}) for it in reports))
    assert (use and (use.command, list(use.edits), list(use.reads))) == expected


def test_a_terminals_arguments_stay_words():
    assert line_of_terminal({"command": "echo", "args": ["a; b"]}) == "echo 'a; b'"
    assert line_of_terminal({"command": "echo", "args": [1]}) == ""


async def test_rules_answer_and_the_user_is_asked_once_and_about_every_other_question(world, launch):
    def command(line, **more):
        return ask(line, kind="execute", rawInput={"command": line}, **more)

    def terminal(line, **variables):
        env = [{"name": name, "value": value} for name, value in variables.items()]
        return {"request": "terminal/create", "params": {"command": "sh", "args": ["-c", line], "env": env}}

    def file(verb, name, **more):
        return {"request": f"fs/{verb}_text_file", "params": {"path": str(world.project / name), **more}}

    prompts = {
        "ruled": [
            *(command("make", options=ALWAYS), command("make; rm a")),
            *(call("r", "Read", kind="read", locations=[{"path": "a.key"}]), ask("r", kind="other")),
            *(terminal("rm a"), file("write", "locked/a", content=""), file("read", "a.key")),
        ],
        "once": [
            *(command("ls", options=ALWAYS), terminal("ls", PAGER="cat"), change("ls", status="completed")),
            *(terminal("make", CC="other"), file("write", "a", content="new\n")),
        ],
        "plan": [command("ls"), ask("p", title="Leave plan mode?", kind="switch_mode")],
    }
    flags = [*agent(world, prompts), *world.config({"rules": RULES})]
    editor = await launch(*flags, capabilities=FILES | {"terminal": True})
    buffers, thread = Buffers(editor), await editor.open()

    def terminals():
        return [it for it in editor.messages if it.get("method") == "terminal/create"]

    await thread.prompt("ruled")
    answer = thread.begin("once")
    own = await editor.next_ask()
    editor.answer(own, "allow_always")
    editor.send(id=(await until(terminals))[0]["id"], error={"code": -32603, "message": "No shell."})
    editor.answer(await editor.next_ask(), "reject")
    write = await editor.next_ask()
    editor.answer(write, "allow_once")
    await answer
    await thread.set("mode", "allow_all")
    editor.answer_with = "no"
    await thread.prompt("plan")

    ours = {"optionId": "allow_always", "name": "Always allow `ls *`", "kind": "allow_always"}
    assert own["params"]["options"] == [ours, *YES_OR_NO]
    assert "+new" in words(write["params"]["toolCall"])
    assert (len(editor.asks()), len(terminals()), buffers.read, buffers.written) == (4, 1, [], ["a"])
    answers = [it.get("outcome", {}).get("optionId") or it.get("code") for it in sent(world, None)]
    assert answers == ["yes", "no", "no", *[-32600] * 3, "yes", -32603, -32600, None, "yes", "no"]


async def test_an_agent_is_told_always_only_where_no_rule_or_mode_would_lose_sight(world, launch):
    def about(kind, **arguments):
        return ask(str(arguments), ALWAYS, kind=kind, rawInput=arguments)

    steps = [about("execute", command=it) for it in ("git push", "git push origin", "git push --force")]
    steps += [about("edit", path=".git/config"), about("execute"), about("read", path="/a")]
    rules = [{"command": "git push --force*", "action": "deny"}]
    editor = await launch(*agent(world, {"go": steps}), *world.config({"rules": rules}))
    run, offered = (await editor.open()).begin("go"), []
    for _ in range(4):
        question = await editor.next_ask()
        offered.append(question["params"]["options"][0]["optionId"])
        editor.answer(question, offered[-1])
    await run
    assert offered == ["allow_always", "yes", "yes", "ever"]
    assert [it["outcome"]["optionId"] for it in sent(world, None)] == [
        "yes",
        "yes",
        "no",
        "yes",
        "yes",
        "ever",
    ]


def test_a_question_shows_an_edit_that_joins_two_lines_with_a_form_feed():
    joined = Diff(path="a.py", old_text="# note\ncheck()\n", new_text="# note\fcheck()\n")
    assert unified(joined).split("\n")[3:] == ["-# note", "-check()", "+# note\fcheck()"]
