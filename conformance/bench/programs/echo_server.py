"""The least that an MCP server can do: tools that return their argument. Its argument is how many tools.

A call with `hold` is not answered until that many calls are waiting. One with `add_tool` adds that tool.
"""

import sys

import orjson

TOOLS = [{"name": f"echo{number}", "inputSchema": {"type": "object"}} for number in range(int(sys.argv[1]))]
FIXED = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "ping": {},
    "tools/list": {"tools": TOOLS},
}

waiting = []
for line in sys.stdin.buffer:
    request, arguments = orjson.loads(line), {}
    if "id" not in request:
        continue
    if request["method"] == "tools/call":
        arguments = request["params"]["arguments"]
        reply = {"result": {"content": [{"type": "text", "text": arguments["text"]}]}}
        if "add_tool" in arguments:
            TOOLS.append({"name": arguments["add_tool"], "inputSchema": {"type": "object"}})
            waiting.append(b'{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n')
    elif request["method"] in FIXED:
        reply = {"result": FIXED[request["method"]]}
    else:
        reply = {"error": {"code": -32601, "message": "No such method"}}
    waiting.append(orjson.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}) + b"\n")
    if len(waiting) >= arguments.get("hold", 1):
        sys.stdout.buffer.writelines(waiting)
        sys.stdout.buffer.flush()
        waiting.clear()
