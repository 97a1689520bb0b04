"""The openseek simulator, driven through its real process and pipes."""

import base64
import json
import os
import re
import subprocess
import sys
import time

import pytest

from tests.support.world import SIMULATOR

# These test no part of the product, and the tests that use the simulator would show a fault in it.
pytestmark = pytest.mark.full

TERMINAL = ("agent_finished", "agent_aborted", "turn_failed", "max_steps_exhausted", "context_yield")
PNG = {"type": "image", "media_type": "image/png", "data": base64.b64encode(b"\x89PNG\r\n\x1a\n").decode()}
HELD = {"text": "holding", "wait_for_file": "release"}
CANCEL = {"command": "cancel"}

# Arguments: a file to record requests in, "stateless" or "classic", then the tools to list.
TINY_SERVER = """
import json, sys
record, mode, *tools = sys.argv[1:]
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
polls = 0
for line in sys.stdin:
    with open(record, "a") as file:
        file.write(line)
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    reply = lambda **result: send(id=message["id"], result=result)
    if method == "server/discover" and mode == "stateless":
        reply(supportedVersions=["2026-07-28"])
    elif method == "server/discover":
        send(id=message["id"], error={"code": -32601, "message": "no"})
    elif method == "initialize":
        send(id="ping", method="ping")
        send(id="roots", method="roots/list")
        reply(protocolVersion="2025-06-18")
    elif method == "tools/list":
        start = int(params.get("cursor", 0))
        more = {"nextCursor": str(start + 60)} if tools[start + 60:] else {}
        reply(tools=[{"name": name} for name in tools[start:start + 60]], **more)
        send(method="notifications/tools/list_changed")
    elif method == "tools/call" and params["name"] == "die":
        break
    elif method == "tools/call" and params["name"] == "poll":
        polls += 1
        reply(content=[], structuredContent={"callId": f"c{polls}"} if polls < 3 else params["arguments"])
    elif method == "tools/call" and params["name"] != "stall":
        reply(**params["arguments"])
"""
SDK_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("sums")
@server.tool(structured_output=False)
def add(a: int, b: int) -> str:
    return str(a + b)
server.run()
"""


class Simulator:
    def __init__(self, workspace, arguments, env):
        self.workspace = workspace
        self.log_path = workspace / ".openseek/sessions/s/openseek_session-s.jsonl"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen([*SIMULATOR, *arguments], cwd=workspace, env=env, **pipes)

    def send(self, *commands):
        lines = (command if isinstance(command, str) else json.dumps(command) for command in commands)
        self.process.stdin.write("".join(f"{line}\n" for line in lines).encode())
        self.process.stdin.flush()

    def until(self, *names):
        events = []
        while not events or events[-1]["event"] not in names:
            line = self.process.stdout.readline()
            assert line, (events, self.process.stderr.read())
            events.append(json.loads(line))
        return events

    def turn(self, text):
        self.send(prompt(text))
        return self.until(*TERMINAL)

    def hold(self):
        self.send(prompt("hold"))
        self.until("assistant_delta")

    def release(self):
        (self.workspace / "release").touch()

    def sync(self):
        """Return the events so far, once every earlier command has been read."""
        self.send({"command": "sync"})
        return self.until("command_error")[:-1]

    def close(self):
        self.process.stdin.close()
        events = [json.loads(line) for line in self.process.stdout]
        assert (self.process.wait(), self.process.stderr.read()) == (0, b"")
        return events

    def items(self):
        return [record["item"] for record in read_lines(self.log_path)[1:]]

    def model_steps(self):
        return read_lines(self.workspace / "model.jsonl")


@pytest.fixture
def start(tmp_path):
    started = []

    def start(generation="B", script=None, *flags, own=(), servers=None, env=None):
        (tmp_path / "script.json").write_text(json.dumps(script or {}))
        if servers is not None:
            (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
            flags += ("--mcp-config", "mcp.json")
        own = ["--generation", generation, "--script", "script.json", "--model-log", "model.jsonl", *own]
        environment = {"PATH": os.environ["PATH"], **(env or {})}
        started.append(Simulator(tmp_path, [*own, "serve", "--session=s", *flags], environment))
        return started[-1]

    yield start
    for simulator in started:
        with simulator.process:
            simulator.process.kill()


def prompt(text):
    return {"command": "prompt", "text": text}


def steer(text):
    return {"command": "steer", "text": text}


def goal(text, **fields):
    return {"command": "goal", "action": "set", "text": text, **fields}


def call(name, **arguments):
    return {"name": name, "arguments": arguments}


def mcp(tool, **arguments):
    return {"mcp": tool, "arguments": arguments}


def calling(*calls, **keys):
    return {"tool_calls": list(calls), **keys}


def tiny(*tools, mode="classic"):
    return {"command": sys.executable, "args": ["-ISc", TINY_SERVER, "requests.jsonl", mode, *tools]}


def names(events):
    return [event["event"] for event in events]


def values(events, name, key):
    return [event[key] for event in events if event["event"] == name]


def read_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def run(*arguments):
    return subprocess.run([*SIMULATOR, *arguments], input="", capture_output=True, text=True, env={})


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_help_says_that_it_is_a_simulator():
    result = run("--help")
    assert result.returncode == 0
    assert "simulator of `openseek serve`" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("--generation A serve --approval ask", "unexpected argument '--approval' found"),
        ("--generation A serve --model=glm-5.3", "unknown model: glm-5.3"),
        ("serve --no-session --session s", "--no-session contradicts --session; pick one behavior"),
        ("--require-key serve", "an API key is required for deepseek-v4-flash: pass --api-key"),
        ("--require-key --generation=A serve", "an API key is required for DeepSeek models: pass --api-key"),
    ],
)
def test_bad_command_lines_are_fatal(arguments, error):
    result = run(*arguments.split())
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(f"error: {error}")


def test_a_misspelt_script_key_is_fatal(start):
    process = start("B", {"go": [{"txet": "hi"}]}).process
    assert process.wait() == 1
    assert b"step key: txet" in process.stderr.read()


@pytest.mark.parametrize(("generation", "created"), [("A", ["workspace_created"]), ("B", [])])
def test_only_generation_a_takes_its_directory_from_the_environment(start, generation, created):
    assert names(start(generation, env={"OPENSEEK_DIR": "new"}).close()) == created


@pytest.mark.parametrize(
    ("generation", "greeting", "probe", "streamed", "stored"),
    [
        ("A", [], 'expected a string "text" field', [], []),
        ("B", [], 'expected a string "text" field', ["reasoning_delta"], ["assistant"]),
        (
            "C",
            ["mcp_status"],
            "invalid content:",
            ["assistant_delta", "stream_retry", "reasoning_delta"],
            ["assistant"],
        ),
    ],
)
def test_a_plain_turn_in_each_generation(start, generation, greeting, probe, streamed, stored):
    simulator = start(generation, {"go": [{"reasoning": "hm", "retry": "void", "text": ["a", "b"]}]})
    simulator.send({"command": "prompt", "content": 0})
    *before, reply = simulator.until("command_error")
    assert names(before) == greeting
    assert reply["error"].startswith(probe)
    assert reply.get("level") == ("ERROR" if generation == "A" else None)
    assert not simulator.log_path.exists()

    events = simulator.turn("go")
    closing = ["reasoning_message", "assistant_message", "usage", "agent_finished"]
    assert names(events) == ["agent_step", *streamed, "assistant_delta", "assistant_delta", *closing]
    assert events[-1]["answer"] == "ab"
    assert [item["kind"] for item in simulator.items()] == ["user", *stored, "terminal"]


def test_images_are_checked_and_reach_the_model(start):
    simulator = start("C")
    parts = [{"type": "text", "text": "look"}, PNG]
    bad = [{**PNG, "media_type": "image/gif"}, {**PNG, "data": PNG["data"].rstrip("=")}]
    simulator.send(*({"command": "prompt", "content": content} for content in ([bad[0]], [bad[1]], parts)))
    events = simulator.close()
    assert [error[:16] for error in values(events, "command_error", "error")] == ["invalid content:"] * 2
    assert events[-1]["answer"] == "You said: look"
    assert simulator.model_steps()[0]["messages"] == [{"role": "user", "content": parts}]


def test_a_line_that_is_not_json_ends_the_input_but_not_the_queue(start):
    simulator = start("B", {"hold": [HELD]})
    simulator.hold()
    simulator.send(prompt("queued"), "not json", prompt("unread"))
    assert simulator.until("command_error")[-1]["error"].startswith("command stream: ")
    simulator.release()
    assert simulator.process.wait() == 0
    assert values(simulator.close(), "agent_finished", "answer") == ["holding", "You said: queued"]


def test_cancel_stops_only_the_active_turn(start):
    simulator = start("B", {"hold": [HELD]})
    simulator.send(CANCEL, steer("idle"))
    assert simulator.sync() == [{"event": "steer_dropped", "content": "idle"}]
    simulator.hold()
    simulator.send(prompt("next"), steer(" "), steer("late"), CANCEL)
    events = simulator.close()
    assert names(events)[:3] == ["agent_aborted", "steer_dropped", "agent_step"]
    assert events[-1]["answer"] == "You said: next"
    assert simulator.items()[1]["payload"] == {"kind": "interrupted", "message": "cancelled"}


def test_a_steer_during_the_answer_keeps_the_turn_going(start):
    simulator = start("B", {"hold": [HELD, {"text": "more"}]})
    simulator.hold()
    simulator.send(steer("also"), goal("aim"), {"command": "goal", "action": "clear"})
    simulator.sync()
    simulator.release()
    events = simulator.close()
    assert values(events, "steer_applied", "kind") == ["prompt", "notice", "notice"]
    assert values(events, "goal_updated", "goal") == ["aim", None]
    assert values(events, "agent_finished", "answer") == ["more"]


def test_an_auto_goal_runs_until_its_budget_is_spent(start):
    simulator = start()
    simulator.send(goal("aim", auto=True), prompt("begin"))
    events = simulator.until("goal_budget_exhausted")
    assert values(events, "goal_continue", "remaining") == list(range(19, -1, -1))
    assert names(events).count("goal_check") == names(events).count("agent_finished") == 21
    assert simulator.close() == []


@pytest.mark.parametrize(("status", "event"), [("met", "goal_updated"), ("blocked", "goal_blocked")])
def test_the_goal_tool_stops_the_continuation(start, status, event):
    simulator = start("B", {"aim": [calling(call("goal", status=status, reason="why"))]})
    simulator.send(goal("aim", auto=True), prompt("begin"))
    simulator.until("goal_continue")
    events = simulator.until(*TERMINAL) + simulator.sync()
    assert names(events)[2:] == ["tool_result", event, "agent_step", "usage", "agent_finished"]


def test_compaction(start):
    simulator = start("B", {"<compact>": [{"text": "gist", "wait_for_file": "release"}]})
    compact = {"command": "compact"}
    simulator.send(compact)
    assert names(simulator.sync()) == ["compaction_failed"]
    simulator.turn("one")
    simulator.send(compact, steer("dropped"), CANCEL)
    events = simulator.until("compaction_failed")
    assert names(events) == ["compaction_started", "steer_dropped", "compaction_failed"]
    simulator.send(compact, prompt("two"), steer("held"))
    simulator.sync()
    simulator.release()
    assert values(simulator.close(), "compaction_finished", "to_sequence") == [3]
    assert [message["content"] for message in simulator.model_steps()[-1]["messages"]] == [
        "gist",
        "two",
        "held",
    ]


@pytest.mark.parametrize("generation", "AB")
def test_a_session_resumes_past_a_torn_line(start, generation):
    first = start(generation)
    first.turn("one")
    with first.log_path.open("a") as log:
        log.write('{"sequence":')
    second = start(generation)
    second.turn("two")
    said = [(message["role"], message["content"]) for message in second.model_steps()[-1]["messages"]]
    assert said == [("user", "one"), ("assistant", "You said: one"), ("user", "two")]
    assert second.items()[-1]["payload"]["message"] == "You said: two"
    assert first.turn("behind")[-1]["error"] == "stale session snapshot"


def test_no_log(start):
    simulator = start(own=["--no-log"])
    assert simulator.turn("hi")[-1]["answer"] == "You said: hi"
    assert not (simulator.workspace / ".openseek").exists()


def test_built_in_tools(start):
    change = {"old_string": "b", "new_string": "B", "start_line": 2}
    step = calling(
        call("write", path="a.txt", content="b\nb\nb\n"),
        call("edit", path="a.txt", **change),
        call("multi_edit", edits=[{"file": "a.txt", **change}]),
        call("read", path="a.txt"),
        call("remove", path="a.txt", reason="done"),
        call("plan", steps=[{"title": "T", "status": "in_progress"}]),
        call("explore", query="q"),
        call("shell", cmd="true"),
        {"name": "read", "arguments": "{oops"},
        call("finish", answer="done"),
        call("write", path="never", content=""),
    )
    simulator = start("B", {"go": [step]})
    events = simulator.turn("go")
    results = {event["tool_call_id"]: event for event in events if event["event"] == "tool_result"}
    assert results["call_4"]["content"].startswith("1 |b\n2 |B\n3 |B\n4 |\n<system>")
    assert results["call_6"]["brief"] == "plan 0/1 · T"
    assert [key for key in results if results[key]["is_error"]] == ["call_8", "call_11"]
    assert "call_10" not in results
    assert values(events, "tool_call_decode_error", "tool_call_id") == ["call_9"]
    assert values(events, "subrun_finished", "id") == ["sr-1"]
    assert events[-1]["answer"] == "done"
    assert simulator.items()[-3]["payload"]["content"] == "finished: done"
    assert not {"a.txt", "never"} & set(os.listdir(simulator.workspace))


def test_results_are_cut_in_utf16_units(start, tmp_path):
    (tmp_path / "big").write_text("😀" * 40_000, encoding="utf-8")
    events = start("B", {"go": [calling(call("read", path="big")), {"text": "{result}"}]}).turn("go")
    assert events[-1]["answer"] == "1 |" + "😀" * 29_998


@pytest.mark.skipif(sys.platform != "linux", reason="a command's children are found through /proc")
def test_a_running_command_is_in_the_log_and_dies_on_cancel(start, tmp_path):
    os.mkfifo(tmp_path / "alive")
    command = "(echo up; sleep 600; true) > alive; true"
    simulator = start("A", {"go": [calling(call("shell", cmd=command))]})
    simulator.send(prompt("go"))
    with open(tmp_path / "alive") as alive:
        assert alive.readline() == "up\n"
        assert json.loads(simulator.items()[-1]["payload"]["tool_calls"][0]["arguments"]) == {"cmd": command}
        simulator.send(CANCEL)
        assert alive.read() == ""
    assert names(simulator.close()) == ["agent_step", "usage", "agent_aborted"]


def test_an_unknown_flag_is_named_first_and_then_buried_in_help():
    first, *rest = run("--generation=A", "serve", "--approval", "ask").stderr.splitlines()
    text = "\n".join(rest)
    assert first == "error: unexpected argument '--approval' found"
    assert (len(text) > 2500, "API key" in text, "--approval" in text) == (True, True, False)


def test_results_are_worded_as_the_running_engine_words_them(start, tmp_path):
    step = calling(
        call("write", path="sub/a", content="one"),
        call("write", path="sub/a", content="new\n"),
        call("edit", path="sub/a", old_string="", new_string="top\n", start_line=1),
        call("edit", path="sub/a", old_string="nope", new_string="x", start_line=1),
        call("multi_edit", edits=[{"file": "sub/a", "old_string": "new", "new_string": "two"}]),
        call("read", path="sub/a"),
        call("shell", cmd="echo out; echo err >&2; exit 3"),
        call("shell", cmd="seq 1 5000"),
    )
    *results, cut = values(start("A", {"go": [step]}).turn("go"), "tool_result", "content")
    assert [text.replace(str(tmp_path), "") for text in results] == [
        "ok: wrote 1 line (3 chars) to /sub/a",
        "ok: wrote 2 lines (4 chars) to /sub/a (overwrote existing file)",
        "ok: inserted line 1 in /sub/a",
        "error editing /sub/a: old_string not found from line 1",
        "ok: applied 1 edit(s) across 1 file(s)\n/sub/a: 1 edit(s)",
        "1 |top\n2 |two\n3 |\n<system>start_line=1 shown_lines=3 total_lines=3 truncated=false</system>",
        "out\nerr\n<system>exit=3</system>",
    ]
    assert "\n2621\n26\n<system>exit=cancelled truncated=true " in cut


def test_a_providers_refusal_comes_with_a_source_location(start):
    simulator = start("A", {"go": [{"http_status": 401, "fail": "bad key"}]})
    error = simulator.turn("go")[-1]["error"]
    assert re.fullmatch(r"Failure\(client\.mbt:\S+ FAILED: DeepSeek API error 401: bad key\)", error)
    assert simulator.items()[-1]["payload"]["message"] == f"agent failed: {error}"


def start_taking_stdin(start, command, **arguments):
    simulator = start(
        "A", {"go": [calling(call("shell", cmd=f"touch reading; {command}", **arguments), takes_stdin=True)]}
    )
    simulator.send(prompt("go"))
    wait_until((simulator.workspace / "reading").exists)
    return simulator


def test_a_command_takes_a_line_of_stdin(start):
    simulator = start_taking_stdin(start, 'read x; echo "$x"')
    simulator.send(CANCEL, prompt("heard"))
    events = simulator.close()
    assert values(events, "tool_result", "content") == [json.dumps(CANCEL) + "\n<system>exit=0</system>"]
    assert values(events, "agent_finished", "answer") == ["", "You said: heard"]


def test_a_command_tears_a_line_and_the_engine_ends_after_its_turn(start):
    simulator = start_taking_stdin(start, "dd bs=1 count=1")
    simulator.send(CANCEL)
    assert simulator.process.wait() == 0
    events = simulator.close()
    assert values(events, "command_error", "error")[0].startswith("command stream: ")
    assert "agent_finished" in names(events)


def test_a_background_job_takes_stdin_until_it_ends_and_is_then_announced(start, tmp_path):
    simulator = start_taking_stdin(start, 'read x; echo "$x" > eaten', run_in_background=True)
    assert values(simulator.until(*TERMINAL), "tool_result", "brief")[0].endswith("→ bg bg-1")
    simulator.send(prompt("lost"))
    [notice] = simulator.until("background_notice")
    assert notice["content"].startswith("background job bg-1 finished (exit=0)")
    assert read_lines(tmp_path / "eaten") == [prompt("lost")]
    assert simulator.turn("heard")[-1]["answer"] == "You said: heard"


@pytest.mark.parametrize("place", ["prompt", "result", "tool list"])
def test_a_lone_surrogate_aborts_it(start, place):
    half = {"type": "text", "text": "\ud83d"}
    server = tiny("echo")
    if place == "tool list":
        server["args"][1] = TINY_SERVER.replace('{"name": name}', '{"name": name, "title": chr(0xD83D)}')
    simulator = start("A", {"result": [calling(mcp("echo", content=[half]))]}, servers={"t": server})
    simulator.send(prompt(half["text"] if place == "prompt" else place))
    simulator.process.stdin.close()
    assert (simulator.process.wait(), simulator.process.stderr.readline()) == (1, b"abort\n")
    assert not {"tool_result", *TERMINAL} & set(names(map(json.loads, simulator.process.stdout)))


def test_adjacent_explore_calls_run_side_by_side_and_report_in_order(start):
    step = calling(
        {**call("explore", query="slow"), "wait_for_file": "release"}, call("explore", query="quick")
    )
    simulator = start("A", {"go": [step]})
    simulator.send(prompt("go"))
    assert [it["id"] for it in simulator.until("subrun_finished")[2:]] == ["sr-1", "sr-2", "sr-2"]
    simulator.send(CANCEL)
    assert values(simulator.until("agent_aborted"), "subrun_finished", "status") == ["cancelled"]
    assert simulator.items()[-1]["kind"] == "assistant"
    simulator.release()
    assert values(simulator.turn("go"), "tool_result", "content") == ["Explored: slow", "Explored: quick"]


ESCALATED = {"go": [calling(call("mbtx", source="printf ran", escalated=True))]}


def test_approvals_are_allowed_rejected_and_cancelled(start):
    simulator = start("B", ESCALATED, "--approval", "ask")
    events = []
    for allow in (True, False, None):
        simulator.send(prompt("go"))
        request = simulator.until("approval_requested")[-1]
        answer = {"command": "approval", "id": request["id"], "allow": allow}
        simulator.send({**answer, "id": "other", "allow": True}, CANCEL if allow is None else answer)
        events += simulator.until(*TERMINAL)
    assert values(events, "approval_resolved", "outcome") == ["allowed_once", "rejected", "cancelled"]
    assert values(events, "tool_result", "is_error") == [False, True]
    assert names(events)[-2:] == ["approval_resolved", "agent_aborted"]


@pytest.mark.parametrize(
    ("generation", "policy", "outcomes"),
    [("B", "never", []), ("B", "always", ["allowed_once"]), ("C", "ask", ["cancelled"])],
)
def test_approvals_that_nobody_answers(start, generation, policy, outcomes):
    simulator = start(generation, ESCALATED, env={"OPENSEEK_APPROVAL": policy})
    simulator.send(prompt("go"))
    events = simulator.close()
    assert values(events, "approval_resolved", "outcome") == outcomes
    assert (values(events, "tool_result", "content") == ["ran"]) == (policy == "always")


def test_other_endings_leave_the_engine_usable(start):
    plan = call("plan", steps=[])
    script = {
        "fail": [{"fail": "boom"}],
        "loop": [calling(plan)] * 3,
        "full": [calling(plan, context_yield=True)],
        "race": [{**HELD, "on_cancel": "finish"}],
        "break": [{**HELD, "on_cancel": "fail"}],
    }
    simulator = start("B", script, "--max-steps=2")
    assert simulator.turn("fail")[-1] == {"event": "turn_failed", "error": "boom"}
    assert names(simulator.turn("loop"))[-2:] == ["tool_result", "max_steps_exhausted"]
    assert names(simulator.turn("full"))[-2:] == ["auto_compaction_finished", "context_yield"]
    for phrase, ending in (("race", "agent_finished"), ("break", "turn_failed")):
        simulator.send(prompt(phrase), CANCEL)
        assert simulator.until(*TERMINAL)[-1]["event"] == ending


def test_raw_output_and_exit(start):
    script = {"noise": [{"raw": ["before"], "raw_after": ["after"]}], "die": [{"stderr": "ouch", "exit": 7}]}
    simulator = start("B", script)
    simulator.send(prompt("noise"), prompt("die"))
    lines = simulator.process.stdout.read().splitlines()
    assert (lines[1], lines[4], len(lines)) == (b"before", b"after", 6)
    assert (simulator.process.wait(), simulator.process.stderr.read()) == (7, b"ouch")


def test_exit_while_a_tool_runs(start):
    step = calling(mcp("stall"), exit=9, exit_when_file="release")
    simulator = start("B", {"go": [step]}, servers={"t": tiny("stall")})
    simulator.send(prompt("go"))
    wait_until(lambda: simulator.log_path.exists() and b"stall" in simulator.log_path.read_bytes())
    simulator.release()
    assert simulator.process.wait() == 9
    assert simulator.items()[-1]["kind"] == "assistant"


def test_a_hung_engine_ignores_cancel_and_eof(start):
    simulator = start("B", {"hold": [{"text": "stuck", "hang": True}]})
    simulator.hold()
    simulator.send(CANCEL)
    simulator.process.stdin.close()
    with pytest.raises(subprocess.TimeoutExpired):
        simulator.process.wait(0.3)


def test_a_flood_arrives_whole_and_can_be_cancelled(start):
    simulator = start(
        "B", {"short": [{"text": ["a", "b"], "repeat": 500}], "": [{"text": "x", "repeat": 10**6}]}
    )
    assert "".join(values(simulator.turn("short"), "assistant_delta", "content")) == "ab" * 500
    simulator.hold()
    simulator.send(CANCEL)
    assert simulator.close()[-1]["event"] == "agent_aborted"


def test_mcp_against_the_sdk(start):
    server = {"command": sys.executable, "args": ["-c", SDK_SERVER]}
    simulator = start(
        "B", {"go": [calling(mcp("add", a=2, b=3)), {"text": "{result}"}]}, servers={"s": server}
    )
    assert simulator.turn("go")[-1]["answer"] == "5"
    assert simulator.model_steps()[0]["tools"] == ["mcp__s__add"]


def test_mcp_registration(start):
    servers = {
        "web": {"url": "http://127.0.0.1:1/"},
        "empty": tiny(),
        "t": tiny("a.b", "a/b", "a.b", *(f"n{number}" for number in range(120))),
        "late": tiny("unseen"),
    }
    events = start(servers=servers).close()
    problems = "connect_failed no_tools tool_renamed tool_renamed tool_duplicate tools_capped"
    assert names(events)[:-2] == [f"mcp_{problem}" for problem in problems.split()]
    assert events[-2] == {"event": "mcp_server_skipped_over_cap", "server": "late"}
    assert (events[-1]["servers"], events[-1]["tools"]) == (4, 100)
    assert events[-1]["names"][:2] == ["mcp__t__a-b", "mcp__t__a-b-2"]


def test_one_bad_entry_voids_the_mcp_config(start):
    servers = {"good": tiny("a"), "bad": {"command": "x", "env": [{"name": "K", "value": "V"}]}}
    assert names(start(servers=servers).close()) == ["mcp_config_invalid"]


def test_an_mcp_call_times_out(start):
    simulator = start(
        "B", {"go": [calling(mcp("stall"))]}, own=["--call-limit", "0.05"], servers={"t": tiny("stall")}
    )
    assert values(simulator.turn("go"), "tool_result", "content")[0].split(": ")[1] == "timed out"


def test_mcp_calls(start, tmp_path):
    blocks = [
        {"type": "text", "text": '{"n": 1}'},
        {"type": "image", "mimeType": "image/png"},
        {"type": "audio"},
    ]
    steps = [
        calling(mcp("echo", content=blocks, structuredContent={"n": 1}), mcp("poll")),
        calling(mcp("poll", last="{callId}"), **{"while": "callId"}),
        calling(mcp("die"), mcp("echo")),
    ]
    servers = {"t": tiny("echo", "poll", "stall", "die")}
    events = start("B", {"go": steps}, servers=servers).turn("go")
    flattened, *polls, died, after = values(events, "tool_result", "content")
    assert flattened == '{"n": 1}\n[image: image/png]\n[unsupported content: audio]'
    assert polls == ['{"callId":"c1"}', '{"callId":"c2"}', '{"last":"c2"}']
    assert [text.split(": ")[1] for text in (died, after)] == ["connection closed"] * 2
    received = read_lines(tmp_path / "requests.jsonl")
    methods = [message["method"] for message in received if "method" in message]
    assert methods == ["initialize", "notifications/initialized", "tools/list", *["tools/call"] * 5]
    assert (received[1]["result"], received[2]["error"]["code"]) == ({}, -32601)


@pytest.mark.parametrize(
    ("mode", "handshake", "farewell"),
    [
        ("classic", ["initialize", "notifications/initialized"], []),
        ("stateless", [], ["notifications/cancelled"]),
    ],
)
def test_generation_c_connects_on_first_use(start, tmp_path, mode, handshake, farewell):
    script = {"go": [calling(mcp("poll"), call("mcp__t__poll"), mcp("stall"))]}
    simulator = start("C", script, servers={"t": tiny("poll", "stall", mode="${MODE}")}, env={"MODE": mode})
    record = tmp_path / "requests.jsonl"
    assert simulator.turn("hi")[0]["status"]["servers"][0]["state"] == "idle"
    assert not record.exists()

    simulator.send(prompt("go"))
    wait_until(lambda: record.exists() and "stall" in record.read_text())
    simulator.send(CANCEL)
    events = simulator.close()
    assert values(events, "mcp_tools_registered", "names") == [["t/poll", "t/stall"]]
    assert values(events, "tool_result", "tool_name")[0] == "mbtx"
    assert values(events, "tool_result", "content") == ['{"callId":"c1"}', "error: unknown tool mcp__t__poll"]
    methods = [message["method"] for message in read_lines(record) if "method" in message]
    assert methods == ["server/discover", *handshake, "tools/list", "tools/call", "tools/call", *farewell]
