"""An MCP server that dies at seeded random points, and logs each call that it runs before anything else.

Its arguments are a seed and, if wanted, the odds of dying at each point and of changing its tools in a call.
With those it also has the tools `risk`, and `job`, which needs a task. A death forgets every other task.
"""

import json
import os
import random
import select
import signal
import sys

with open("starts", "ab", buffering=0) as starts:  # A byte for each, since two may start together.
    starts.write(b".")
    life = starts.tell() - 1
chance = random.Random(f"{sys.argv[1]}:{life}")
death_odds, change_odds = map(float, sys.argv[2:] or (0.002, 0))
capabilities, tools = {"tools": {"listChanged": True}}, [{"name": "work", "inputSchema": {}}]
if change_odds:
    capabilities["tasks"] = {"cancel": {}, "requests": {"tools": {"call": {}}}}
    tools.append({"name": "risk", "inputSchema": {}})
    tools.append({"name": "job", "inputSchema": {}, "execution": {"taskSupport": "required"}})
spare_tools, tasks = [], set()
ran = os.open("ran.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
read_size = chance.choice([50, 1000, 4096, 65536])


def send(**message):
    os.write(1, json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def maybe_die():
    if chance.random() < death_odds:
        if chance.random() < 0.5:
            os.kill(os.getpid(), signal.SIGKILL)
        os._exit(1)


def maybe_change_tools():
    if change_odds and chance.random() < change_odds:
        spare_tools[:] = [
            {"name": f"spare{it}", "description": chance.choice("ab"), "inputSchema": {}}
            for it in (*chance.sample(range(3), chance.randrange(4)), chance.randrange(3, 10**6))
        ]
        send(method="notifications/tools/list_changed")


def result_of(number):
    return {"content": [{"type": "text", "text": str(number)}]}


def task_of(number, status):
    moments = dict.fromkeys(("createdAt", "lastUpdatedAt"), "2026-01-01T00:00:00Z")
    return {"taskId": str(number), "status": status, "ttl": None, "pollInterval": 50, **moments}


def answer_about_task(method, number):
    if number % 2 and number not in tasks:
        return {"error": {"code": -32602, "message": "No such task"}}
    return {"result": result_of(number) if method == "tasks/result" else task_of(number, "completed")}


def lines():
    rest = b""
    while data := os.read(0, read_size):
        *whole, rest = (rest + data).split(b"\n")
        yield from whole


for line in lines():
    request = json.loads(line)
    if request["method"] == "initialize":
        send(id=request["id"], result={"protocolVersion": "2025-11-25", "capabilities": capabilities})
    elif request["method"] == "tools/list":
        send(id=request["id"], result={"tools": [*tools, *spare_tools]})
        if 10 <= life < 14:  # Enough deaths in a row for the gateway to stop resending.
            select.select([0], [], [])
            os._exit(1)
    elif request["method"] == "tools/call":
        number = request["params"]["arguments"]["n"]
        maybe_die()
        os.write(ran, b"%d\n" % number)
        maybe_die()
        maybe_change_tools()
        send(method="notifications/progress", params={**request["params"]["_meta"], "progress": 1})
        maybe_die()
        if "task" in request["params"]:
            tasks.add(number)
            send(id=request["id"], result={"task": task_of(number, "working")})
        else:
            send(id=request["id"], result=result_of(number))
    elif request["method"].startswith("tasks/"):
        maybe_die()
        send(id=request["id"], **answer_about_task(request["method"], int(request["params"]["taskId"])))
