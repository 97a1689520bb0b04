"""An MCP server on stdio that misbehaves on request, and logs what it really did.

It is driven by files in its working directory, so that a test can hold it without sleeping.
"""

import argparse
import json
import os
import select
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

TOOLS = "echo peek hold die deafen retool progress big nan raw environment roots".split()  # noqa: SIM905

parser = argparse.ArgumentParser()
parser.add_argument("--log", default="server.log")
parser.add_argument("--tools", help="a JSON file that replaces the tool list while it exists")
parser.add_argument("--page", type=int, default=10**6)
parser.add_argument("--start-when", help="read nothing until this file exists")
parser.add_argument("--down-while", help="exit at once while this file exists")
parser.add_argument("--noisy", action="store_true")
parser.add_argument("--exit-on-probe", action="store_true")
parser.add_argument("--refuse-unknown", action="store_true")
parser.add_argument("--gateway", action="store_true")
parser.add_argument("--instructions")
parser.add_argument("--revision", default="2025-11-25")
options = parser.parse_args()
writing = threading.Lock()
client = {}


def log(what, **details):
    with open(options.log, "a") as file:
        file.write(json.dumps({"what": what, "pid": os.getpid(), **details}) + "\n")


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.005)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def tool_list():
    if options.tools and os.path.exists(options.tools):
        return json.loads(Path(options.tools).read_text())
    hints = {
        "peek": {"annotations": {"readOnlyHint": True}},
        "die": {"annotations": {"idempotentHint": True}},
    }
    return [{"name": name, "inputSchema": {"type": "object"}, **hints.get(name, {})} for name in TOOLS]


def crash():
    print("disk full", file=sys.stderr, flush=True)
    os._exit(3)


def run(request_id, name, arguments, token):
    result = {**text(json.dumps(arguments, ensure_ascii=False)), "structuredContent": arguments}
    if name == "hold":
        wait_for(arguments["until"])
        result = text("released")
    elif name == "progress":
        for step in range(arguments["steps"]):
            send(
                method="notifications/progress",
                params={"progressToken": token, "progress": step, "message": "busy"},
            )
            time.sleep(arguments.get("pause", 0))
        if arguments.get("then") == "die":
            crash()
    elif name == "die" and not os.path.exists(arguments.get("unless", "")):
        if "unless" in arguments:
            Path(arguments["unless"]).touch()
        if arguments.get("child"):
            subprocess.Popen(["sleep", "60"], stdin=subprocess.DEVNULL)
        crash()
    elif name == "retool":
        Path(options.tools).write_text(json.dumps(arguments["tools"]))
        send(method="notifications/tools/list_changed")
        result = text("retooled")
    elif name == "big":
        result = text("x" * arguments["size"])
    elif name == "raw" and "file" in arguments:
        result = json.loads(Path(arguments["file"]).read_text())
    elif name == "nan":
        result = {"content": [], "structuredContent": {"mean": float("nan")}}
    elif name == "raw":
        send(id=request_id, **arguments)
        return
    elif name == "environment":
        result = text(json.dumps({"env": dict(os.environ), "cwd": os.getcwd(), "pid": os.getpid()}))
    elif name == "roots":
        result = text(json.dumps(client))
    send(id=request_id, result=result)


def deafen(arguments):
    """Stop reading. Once a request waits in the pipe, die, or wait for a file and carry on."""
    select.select([0], [], [])
    log("pipe_filled")
    if "until" in arguments:
        return wait_for(arguments["until"])
    if arguments.get("heir"):  # Like the child of `sh -c` or `npx`, it still holds the pipe.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        subprocess.Popen(["sh", "-c", "until [ -e go ]; do sleep 0.02; done; cat > inherited.txt"])
    return crash()


def main():
    log("start")
    if options.down_while and os.path.exists(options.down_while):
        crash()
    if options.start_when:
        wait_for(options.start_when)
    if options.noisy:
        print("Welcome to the test server!", flush=True)
        sys.stderr.write("noise\n" * 200_000)
    for line in sys.stdin.buffer:
        message = json.loads(line)
        method, params, request_id = message.get("method"), message.get("params", {}), message.get("id")
        if method == "initialize":
            client["capabilities"] = params["capabilities"]
            capabilities = {"tools": {}, "experimental": {"trunkline": {}} if options.gateway else {}}
            greeting = {"protocolVersion": options.revision, "capabilities": capabilities}
            greeting["serverInfo"] = {"name": "scripted", "version": "1"}  # Real hosts require it.
            more = {"instructions": options.instructions} if options.instructions else {}
            send(id=request_id, result=greeting | more)
        elif method == "server/discover":
            if options.exit_on_probe:
                crash()
            send(id=request_id, error={"code": -32601, "message": "no such method"})
        elif method == "notifications/initialized":
            send(id="roots", method="roots/list")
        elif method is None:
            client["roots"] = message.get("result")
        elif method == "tools/list":
            start, tools = int(params.get("cursor", 0)), tool_list()
            end = start + options.page
            more = {"nextCursor": str(end)} if end < len(tools) else {}
            send(id=request_id, result={"tools": tools[start:end], **more})
        elif method == "notifications/cancelled":
            log("cancelled")
        elif method == "tools/call":
            name, arguments = params["name"], params.get("arguments", {})
            log("ran", tool=name, arguments=arguments, meta=params.get("_meta"))
            if name == "deafen":
                send(id=request_id, result=text("deaf"))
                deafen(arguments)
            else:
                job = (request_id, name, arguments, params.get("_meta", {}).get("progressToken"))
                threading.Thread(target=run, args=job, daemon=True).start()
        elif options.refuse_unknown and request_id is not None:
            send(id=request_id, error={"code": -32601, "message": "no such method"})


main()
