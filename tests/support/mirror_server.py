"""An MCP server that does as each request tells it, and can repeat all that it has heard."""

import json
import os
import sys

GREETING = {
    "capabilities": {"tools": {"listChanged": True}, "logging": {}, "shop/own": {"level": 2}},
    "serverInfo": {"name": "mirror", "version": "3", "title": "Mirror"},
    "instructions": "Say what you see.",
    "_meta": {"shop/key": 1},
}
# Out of order, and each in a form that the merged endpoint would rename, repair or leave out.
PAGES = [
    [{"name": "z.do it", "inputSchema": {}, "description": None}, {"name": "x" * 200}, {"title": "No name"}],
    [{"name": "do", "inputSchema": {"anyOf": []}, "execution": {"taskSupport": "required"}}],
    [{"name": "search_tools", "inputSchema": {"type": "object"}, "outputSchema": {"type": "array"}}],
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def main():
    heard = []
    if os.path.exists("down"):
        sys.exit("the database is down")
    print("mirror is up", file=sys.stderr, flush=True)
    for message in map(json.loads, sys.stdin):
        heard.append(message)
        method, params = message.get("method"), message.get("params", {})
        if method is None or "id" not in message:
            continue
        orders = params.get("arguments", params)
        if method == "tools/call":
            with open("server.log", "a") as log:
                print(json.dumps({"what": "ran", "tool": params["name"]}), file=log)
        for other in orders.get("send", ()):
            send(**other)
        if "exit" in orders:
            sys.exit(orders["exit"])
        if method == "initialize":
            answer = {"result": {"protocolVersion": params["protocolVersion"], **GREETING}}
        elif method == "server/discover":
            answer = {"error": {"code": -32601, "message": "Never heard of it"}}
        elif method == "tools/list":
            place = int(params.get("cursor", 0))
            more = {"nextCursor": str(place + 1)} if place + 1 < len(PAGES) else {}
            answer = {"result": {"tools": PAGES[place], "_meta": {"shop/page": place}, **more}}
        elif method == "mirror/heard":
            answer = {"result": {"heard": heard, "env": dict(os.environ), "cwd": os.getcwd()}}
        else:
            answer = orders.get("answer", {"result": {"content": []}})
        send(id=message["id"], **answer)


if __name__ == "__main__":
    main()
