"""An engine of events that makes a prompt's calls all at once, and dies at seeded random points.

A prompt's last line is a JSON object with `seed`, `deathOdds` and `calls`. The engine logs each answer that
it gets, and its own death.
"""

import json
import os
import random
import signal
import subprocess
import sys

address = json.loads(os.environ["TRUNKLINE_HUB"])
hub = subprocess.Popen([address["command"], *address["args"]], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def log(name, line):
    with open(name, "ab", buffering=0) as file:
        file.write(line)


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def run(order):
    chance = random.Random(order["seed"])

    def maybe_die():
        if chance.random() < order["deathOdds"]:
            log("deaths.log", os.environ["TRUNKLINE_SESSION_ID"].encode() + b"\n")
            if chance.random() < 0.5:
                os.kill(os.getpid(), signal.SIGKILL)
            os._exit(1)

    for call in order["calls"]:
        request = {"jsonrpc": "2.0", "id": call["arguments"]["n"], "method": "tools/call", "params": call}
        hub.stdin.write(json.dumps(request).encode() + b"\n")
        hub.stdin.flush()
        maybe_die()
    for _ in order["calls"]:
        log("told.log", next(line for line in hub.stdout if "id" in json.loads(line)))
        emit("text_delta", delta="One more. ")
        maybe_die()
    emit("done", result={"status": "completed"})
    maybe_die()


for command in map(json.loads, sys.stdin):
    if command["type"] == "prompt":
        run(json.loads(command["text"].splitlines()[-1]))
