"""The adapter against excerpts of what upstream's July engine really wrote.

Envelopes, token counts and call ids are shortened, the help text is ours, and `crash` has the test server's
name for it, `die`. Otherwise the fields and their order are as recorded.
"""

import json

import pytest

from tests.support.editor import NOTICES, Failed, words
from tests.support.openseek_playback import playback, unplayed
from tests.support.world import ALLOW_ALL, editors_server, until

AUTH_REQUIRED = -32000
HELP_ROWS = [("api-key", "The API key."), *((f"flag-{n}", "Sets something. " * 8) for n in range(14))]
UNKNOWN_FLAG = (
    "error: unexpected argument '--approval' found\n\nUsage: openseek serve [options]\n\nOptions:\n"
)
UNKNOWN_FLAG += "".join(f"  --{name:<59}{text} [default: ]\n" for name, text in HELP_ROWS) + "\n"
REFUSED = (
    "Failure(client.mbt:276:5-276:18@bobzhang/openseek/deepseek/client FAILED: DeepSeek API error 401: "
    '{"error": {"message": "Authentication Fails, Your api key: ****0451 is invalid"}})'
)
COUNTS = ("prompt_tokens", "completion_tokens", "total_tokens")
CACHE_COUNTS = ("prompt_cache_hit_tokens", "prompt_cache_miss_tokens")


class Excerpt:
    """Writes a recording's files. Each method adds what the engine read, printed and logged for one act."""

    def __init__(self, world):
        self.folder = world.root / "recording"
        self.folder.mkdir()
        self.processes = []
        self._steps = 0
        self._add("session1.jsonl", {"version": 1, "id": "s"})

    def process(self, *flags, tools=(), stderr=None):
        self.processes.append((self.folder, len(self.processes) + 1))
        self._add(f"{len(self.processes)}.argv.json", ["serve", "--session", "s", *flags])
        if stderr:
            (self.folder / f"{len(self.processes)}.stderr.txt").write_text(stderr)
        else:
            names = [f"mcp__hub__{name}" for name in ("wait_call", *tools)]
            self.event("mcp_tools_registered", servers=1, tools=len(names), names=names)

    def command(self, name):
        self._add(f"{len(self.processes)}.stdin.jsonl", {"command": name})

    def event(self, name, /, **fields):
        self._add(f"{len(self.processes)}.stdout.jsonl", {"event": name, **fields})

    def item(self, kind, /, **payload):
        self._add("session1.jsonl", {"item": {"kind": kind, "payload": payload}})

    def prompt(self, text):
        self.command("prompt")
        self.item("user", content=text)
        self._steps = 0

    def step(self):
        self._steps += 1
        self.event("agent_step", step=self._steps)

    def calls(self, **calls):
        self.step()
        self._usage()
        listed = [{"id": key, "name": it[0], "arguments": json.dumps(it[1])} for key, it in calls.items()]
        self.item("assistant", content="", tool_calls=listed)

    def result(self, call_id, tool, content, brief, is_error=False):
        fields = {"tool_call_id": call_id, "tool_name": tool, "is_error": is_error}
        fields |= {"content": content, "brief": brief}
        self.item("tool_result", **fields)
        self.event("tool_result", **fields)

    def answer(self, text, reasoning=None):
        self.step()
        self.event("assistant_delta", content=text)
        if reasoning:
            self.event("reasoning_message", content=reasoning)
        self.event("assistant_message", content=text)
        self._usage()
        self.item("terminal", kind="finished", message=text)
        self.event("agent_finished", answer=text)

    def _usage(self):
        self.event("usage", usage=dict.fromkeys(COUNTS + CACHE_COUNTS, 10))

    def _add(self, name, value):
        with (self.folder / name).open("a") as file:
            print(json.dumps(value), file=file)


@pytest.fixture
def excerpt(world):
    world.env["DEEPSEEK"] = "key"
    return Excerpt(world)


@pytest.fixture
def play(world, launch, excerpt):
    """As in all the recordings but the first, the user's own policy keeps `--approval` off by default."""

    async def start(*servers, policy="never"):
        world.env |= {"OPENSEEK_APPROVAL": policy} if policy else {}
        flags = [*playback(world, *excerpt.processes), *world.config(ALLOW_ALL)]
        return await (await launch(*flags, capabilities=NOTICES)).open(*servers)

    return start


def statuses(thread):
    return [card["status"] for card in thread.cards()]


async def test_with_only_a_key_set_a_prompt_gets_its_answer_and_a_failed_call_its_verdict(
    world, excerpt, play
):
    excerpt.process("--approval", "ask", stderr=UNKNOWN_FLAG)
    excerpt.process(tools=["a__echo", "a__die"])
    excerpt.prompt("echo it")
    excerpt.calls(call_15=("mcp__hub__a__echo", {"text": "pong", "token": "t1"}))
    excerpt.result("call_15", "mcp__hub__a__echo", "pong", "pong")
    excerpt.answer("ok")
    excerpt.prompt("crash it")
    excerpt.calls(call_16=("mcp__hub__a__die", {"token": "t2"}))
    excerpt.result("call_16", "mcp__hub__a__die", "The call to die on server a failed", "The call", True)
    excerpt.answer("hm")

    thread = await play(editors_server("a"), policy=None)
    assert (await thread.prompt("echo it"), statuses(thread)) == ("ok", ["completed"])
    assert (await thread.prompt("crash it"), statuses(thread)) == ("hm", ["failed"])
    assert "(connection_closed, delivered: unknown)" in words(thread.cards()[0])
    assert (world.ran(), unplayed(world)) == (["echo", "die"], [])


async def test_a_refused_key_leads_to_the_login_in_the_providers_words(excerpt, play):
    excerpt.process()
    excerpt.prompt("denied")
    excerpt.step()
    excerpt.item("terminal", kind="failed", message=f"agent failed: {REFUSED}")
    excerpt.event("turn_failed", error=REFUSED)

    with pytest.raises(Failed, match="Authentication Fails") as refusal:
        await (await play()).begin("denied")
    assert (refusal.value.code, ".mbt" in str(refusal.value)) == (AUTH_REQUIRED, False)


async def test_an_overwrite_is_no_new_file_and_a_command_has_its_exit_code(world, excerpt, play):
    (world.project / "c.txt").write_text("old\n")
    excerpt.process()
    excerpt.prompt("work")
    excerpt.calls(
        call_4=("write", {"path": "sub/b.txt", "content": "new\n"}),
        call_5=("write", {"path": "c.txt", "content": "replaced\n"}),
    )
    wrote = "ok: wrote 2 lines (4 chars) to /project/sub/b.txt"
    excerpt.result("call_4", "write", wrote, "wrote 2 lines to sub/b.txt")
    overwrote = "ok: wrote 2 lines (9 chars) to /project/c.txt (overwrote existing file)"
    excerpt.result("call_5", "write", overwrote, "overwrote c.txt (2 lines)")
    command = "echo out; echo err >&2; exit 3"
    excerpt.calls(call_7=("shell", {"cmd": command}))
    excerpt.result("call_7", "shell", "out\nerr\n<system>exit=3</system>", f"{command} → exit 3", True)
    excerpt.answer("ok")

    thread = await play()
    assert (await thread.prompt("work"), statuses(thread)) == ("ok", ["completed", "completed", "failed"])
    new, overwritten = (
        [it.get("oldText") for it in card["content"] if it["type"] == "diff"] for card in thread.cards()[:2]
    )
    assert (new, None in overwritten) == ([None], False)
    assert thread.events("tool_end")[-1]["structured"] == {"exitCode": 3}


async def test_reasoning_that_comes_late_does_not_follow_the_answer(excerpt, play):
    excerpt.process()
    excerpt.prompt("hello")
    excerpt.answer("Hi there.", reasoning="Think first.")

    thread = await play()
    assert await thread.prompt("hello") == "Hi there."
    last = thread.updates("agent_message_chunk", "agent_thought_chunk")[-1]
    assert last["sessionUpdate"] == "agent_message_chunk"


async def test_subagents_that_run_side_by_side_each_have_their_own_card(excerpt, play):
    excerpt.process()
    excerpt.prompt("delegate")
    excerpt.calls(call_1=("explore", {"query": "FINDME one"}), call_2=("explore", {"query": "FINDME two"}))
    excerpt.event("subrun_started", id="sr-1", kind="explore", label="FINDME one")
    excerpt.event("subrun_started", id="sr-2", kind="explore", label="FINDME two")
    for n in "12":
        cost = {"steps": 1, "prompt_tokens": 100, "completion_tokens": 10}
        excerpt.event("subrun_finished", id=f"sr-{n}", status="captured", **cost)
    for n in "12":
        excerpt.result(f"call_{n}", "explore", "in a.txt", f"explore sr-{n} (0 citation(s), 1 step(s))")
    excerpt.answer("found")

    thread = await play()
    assert (await thread.prompt("delegate"), statuses(thread)) == ("found", ["completed"] * 2)
    cards = [it["toolCallId"] for it in thread.events("tool_start")]
    assert [it["parentToolCallId"] for it in thread.events("task_progress")] == cards * 2


async def test_a_cancel_that_leaves_no_item_in_the_log_costs_the_next_turn_no_card(excerpt, play):
    excerpt.process()
    excerpt.prompt("sleepy")
    excerpt.calls(call_20=("shell", {"cmd": "echo started; sleep 20"}), call_21=("read", {"path": "x"}))
    excerpt.command("cancel")
    excerpt.event("agent_aborted", reason="interrupted")
    excerpt.prompt("go")
    excerpt.calls(call_23=("shell", {"cmd": "sleep 2"}))
    excerpt.result("call_23", "shell", "<system>exit=0</system>", "sleep 2")
    excerpt.answer("ok")

    thread = await play()
    answer = thread.begin("sleepy")
    await until(thread.cards)
    thread.cancel()
    assert (await answer, statuses(thread)) == ("cancelled", ["failed"])
    assert await thread.prompt("go") == "ok"
    assert [card["rawInput"] for card in thread.cards()] == [{"cmd": "sleep 2"}]


async def test_after_a_torn_command_the_turn_finishes_and_a_new_process_takes_the_next(world, excerpt, play):
    excerpt.process()
    excerpt.prompt("ask")
    excerpt.calls(call_1=("shell", {"cmd": "read x"}))
    excerpt.event("command_error", error="command stream: Invalid character ':' at line 1, column 9")
    excerpt.result("call_1", "shell", "<system>exit=0</system>", "read x")
    excerpt.answer("Steered.")
    excerpt.process()
    excerpt.prompt("hello")
    excerpt.answer("Hi there.")

    thread = await play()
    assert (await thread.prompt("ask"), statuses(thread)) == ("Steered.", ["completed"])
    assert (await thread.prompt("hello"), unplayed(world)) == ("Hi there.", [])
