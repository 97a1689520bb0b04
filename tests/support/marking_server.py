"""An MCP server that repeats a caller's mark wherever a server can speak. Its argument is its era."""

import json
import os
import sys
import threading
import time

MODERN = sys.argv[1] == "modern"
PREFIX = "io.modelcontextprotocol/"
GREETING = {
    "capabilities": {"tools": {}, "resources": {"subscribe": True}, "logging": {}},
    "supportedVersions": ["2026-07-28"],
    "protocolVersion": "2025-11-25",
}
TOOLS = ["work", "fail", "ask", "crash", "open", "snapshot", "touch", "hold"]
writing = threading.Lock()
pages, asked, listens = ["blank"], {}, set()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def reply(request_id, **result):
    send(id=request_id, result={"resultType": "complete", **result} if MODERN else result)


def say(request_id, text):
    reply(request_id, content=[{"type": "text", "text": text}])


def note(what, **details):
    with open("server.log", "a") as file:
        file.write(json.dumps({"what": what, "pid": os.getpid(), **details}) + "\n")


def log(text):
    send(method="notifications/message", params={"level": "error", "data": text})


def call(request_id, params):
    name, arguments = params["name"], params["arguments"]
    mark = arguments.get("mark")
    note("ran", tool=name)
    os.write(2, f"error: stderr {mark}\n".encode())
    if name == "work":
        log(f"log {mark}")
        progress = {"progressToken": params["_meta"]["progressToken"], "progress": 1}
        send(method="notifications/progress", params=progress | {"message": f"progress {mark}"})
        time.sleep(arguments.get("pause", 0))
        say(request_id, f"result {mark}")
        log(f"afterword {mark}")
    elif name == "fail":
        send(id=request_id, error={"code": -32000, "message": f"error {mark}"})
    elif name == "ask" and "inputResponses" not in params:
        form = {"message": f"question {mark}", "requestedSchema": {"type": "object", "properties": {}}}
        question = {"method": "elicitation/create", "params": form}
        if MODERN:
            reply(request_id, resultType="input_required", inputRequests={"q": question})
        else:
            asked[request_id] = mark
            send(id=request_id, **question)
    elif name == "crash":
        os._exit(3)
    elif name == "open":
        pages.append(f"page {mark}")
        say(request_id, "opened")
    elif name == "snapshot":
        say(request_id, pages[-1])
    elif name == "hold":
        while not os.path.exists("go"):
            time.sleep(0.005)
        note("answering")
        say(request_id, "x" * arguments["size"])
    else:
        for meta in [{PREFIX + "subscriptionId": it} for it in list(listens)] if MODERN else [{}]:
            update = {"uri": f"{arguments.get('under')}/update {mark}", "_meta": meta}
            send(method="notifications/resources/updated", params=update)
        say(request_id, f"result {mark}")


def answer(request_id, method, params):
    if method == ("server/discover" if MODERN else "initialize"):
        reply(request_id, **GREETING)
    elif method == "tools/list":
        reply(request_id, tools=[{"name": it, "inputSchema": {"type": "object"}} for it in TOOLS])
    elif method == "tools/call":
        threading.Thread(target=call, args=(request_id, params), daemon=True).start()
    elif method == "resources/list":
        reply(request_id, resources=[{"name": it, "uri": f"page://{n}"} for n, it in enumerate(pages)])
    elif method == "resources/read":
        reply(request_id, contents=[{"uri": params["uri"], "text": "contents"}])
    elif method == "subscriptions/listen":
        listens.add(request_id)
        params = {"notifications": {}, "_meta": {PREFIX + "subscriptionId": request_id}}
        send(method="notifications/subscriptions/acknowledged", params=params)
    elif method in ("resources/subscribe", "resources/unsubscribe", "logging/setLevel"):
        note(method)
        reply(request_id)
    else:
        send(id=request_id, error={"code": -32601, "message": "no such method"})


note("start")
for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        say(message["id"], f"result {asked.pop(message['id'])}")
    elif "id" in message:
        answer(message["id"], message["method"], message.get("params", {}))
