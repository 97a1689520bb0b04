"""An MCP server that dies at seeded random points, and logs each call that it runs before anything else."""

import json
import os
import random
import select
import signal
import sys
from pathlib import Path

starts = Path("starts")
life = int(starts.read_text()) + 1 if starts.exists() else 0
starts.write_text(str(life))
chance = random.Random(f"{sys.argv[1]}:{life}")
ran = os.open("ran.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
read_size = chance.choice([50, 1000, 4096, 65536])


def send(**message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def maybe_die():
    if chance.random() < 0.002:
        if chance.random() < 0.5:
            os.kill(os.getpid(), signal.SIGKILL)
        os._exit(1)


def lines():
    rest = b""
    while data := os.read(0, read_size):
        *whole, rest = (rest + data).split(b"\n")
        yield from whole


for line in lines():
    request = json.loads(line)
    if request["method"] == "initialize":
        send(id=request["id"], result={"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}})
    elif request["method"] == "tools/list":
        send(id=request["id"], result={"tools": [{"name": "work", "inputSchema": {}}]})
        if 10 <= life < 14:  # Enough deaths in a row for the gateway to stop resending.
            select.select([0], [], [])
            os._exit(1)
    elif request["method"] == "tools/call":
        number = request["params"]["arguments"]["n"]
        maybe_die()
        os.write(ran, b"%d\n" % number)
        maybe_die()
        send(method="notifications/progress", params={**request["params"]["_meta"], "progress": 1})
        maybe_die()
        send(id=request["id"], result={"content": [{"type": "text", "text": str(number)}]})
