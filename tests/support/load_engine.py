"""An engine that answers a prompt with many hub calls at once, and saves what it was told about each.

It speaks just enough of openseek's dialect. Its prompt is `CALLS WIDTH`.
"""

import json
import subprocess
import sys
from pathlib import Path


def emit(event, **fields):
    print(json.dumps({"event": event, **fields}), flush=True)


def load(calls, width):
    entry = json.loads(Path(sys.argv[sys.argv.index("--mcp-config") + 1]).read_text())["mcpServers"]["hub"]
    hub = subprocess.Popen([entry["command"], *entry["args"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def call(number):
        params = {"name": "flaky__work", "arguments": {"n": number, "pad": "x" * (number * 37 % 3000)}}
        hub.stdin.write(json.dumps({"id": number, "method": "tools/call", "params": params}).encode() + b"\n")
        hub.stdin.flush()

    for number in range(width):
        call(number)
    told = {}
    while len(told) < calls:
        answer = json.loads(hub.stdout.readline())
        told[answer["id"]] = answer["result"]
        if (following := len(told) + width - 1) < calls:
            call(following)
    Path("told.json").write_text(json.dumps(told))
    hub.communicate()


for line in sys.stdin:
    command = json.loads(line)
    if "text" in command:
        load(*map(int, command["text"].split()))
        emit("agent_finished", answer="done")
    elif command["command"] == "prompt":
        emit("command_error", error='expected a string "text" field')
