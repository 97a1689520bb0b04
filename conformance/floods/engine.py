"""An events engine that floods, or stops reading. A prompt is one of these, and any other is echoed:

`text COUNT` and `calls COUNT` write that many pieces of text, or calls to the hub, as fast as they are taken.
A file of the same name grows by a byte with each. `file NAME` writes that file, and `deaf` reads nothing
until the file `go` exists.
"""

import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

PIECE = "x" * 50_000


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def repeat(name, count, send):
    with open(name, "wb", buffering=0) as tally:
        for number in range(count):
            send(number)
            tally.write(b".")


def call_hub(count):
    address = json.loads(os.environ["TRUNKLINE_HUB"])
    hub = subprocess.Popen([address["command"], *address["args"]], stdin=-1, stdout=-1, text=True)

    def call(number):
        params = {"name": "files__big", "arguments": {"size": 20_000, "pad": PIECE}}
        print(
            json.dumps({"id": number, "method": "tools/call", "params": params}), file=hub.stdin, flush=True
        )

    threading.Thread(target=repeat, args=("calls", count, call), daemon=True).start()
    results = [json.loads(hub.stdout.readline())["result"] for _ in range(count)]
    emit("text_delta", delta=f"{sum(not it.get('isError') for it in results)} ran")
    hub.communicate()


engine = {"kind": "flooding", "capabilities": ["steer"]}
roster = {"source": "s", "digest": "d", "tools": [], "mcp": []}
emit("wiring_manifest", manifest={"leg": {"kind": "root"}, "engine": engine, **roster})
for command in map(json.loads, sys.stdin):
    if command["type"] != "prompt":
        continue
    match command["text"].split("\n")[-1].split():
        case ["text", count]:
            repeat("text", int(count), lambda number: emit("text_delta", delta=PIECE))
        case ["calls", count]:
            call_hub(int(count))
        case ["file", name]:
            sys.stdout.buffer.write(Path(name).read_bytes())
        case ["deaf"]:
            emit("text_delta", delta="Not listening.")
            while not os.path.exists("go"):
                time.sleep(0.005)
        case words:
            emit("text_delta", delta=" ".join(words))
    emit("done", result={"status": "completed"})
