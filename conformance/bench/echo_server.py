"""The least that an MCP server can do: one tool, which returns its argument."""

import sys

import orjson

FIXED = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "echo", "inputSchema": {"type": "object"}}]},
}

for line in sys.stdin.buffer:
    request = orjson.loads(line)
    if "id" not in request:
        continue
    if request["method"] == "tools/call":
        reply = {"result": {"content": [{"type": "text", "text": request["params"]["arguments"]["text"]}]}}
    elif request["method"] in FIXED:
        reply = {"result": FIXED[request["method"]]}
    else:
        reply = {"error": {"code": -32601, "message": "No such method"}}
    sys.stdout.buffer.write(orjson.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}) + b"\n")
    sys.stdout.buffer.flush()
