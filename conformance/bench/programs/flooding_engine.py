"""Answers each prompt with many text deltas, a write for each. Its arguments: a dialect, and how many."""

import json
import os
import sys

DIALECT, DELTAS, WORD = sys.argv[1], int(sys.argv[2]), "word "


def say(times=1, **message):
    line = json.dumps(message).encode() + b"\n"
    for _ in range(times):
        os.write(1, line)


def events(command):
    if command["type"] == "prompt":
        say(DELTAS, type="text_delta", delta=WORD, runId=(run_id := os.urandom(8).hex()))
        say(type="done", result={"status": "completed"}, runId=run_id)


def symphony(command):
    if command["type"] == "command/list":
        say(type="commands", commands=[])
    elif command["type"] == "run":
        say(DELTAS, type="event", event="text_delta", payload={"delta": WORD, "agent_id": "main"})
        say(type="done", status="completed")


def acp(request):
    if request["method"] == "session/prompt":
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": WORD}}
        say(DELTAS, jsonrpc="2.0", method="session/update", params={"sessionId": "s", "update": update})
    results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "s"}}
    say(jsonrpc="2.0", id=request["id"], result=results.get(request["method"], {"stopReason": "end_turn"}))


if DIALECT == "symphony":
    say(type="trunkline_hook")
    say(type="trunkline_gate")
    say(type="ready", protocol_version=3)
for line in sys.stdin:
    {"events": events, "symphony": symphony, "acp": acp}[DIALECT](json.loads(line))
