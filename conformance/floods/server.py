"""An MCP server with two tools.

`work` reports `count` large steps of progress, and then makes the file `flooded`. `answer` writes the file of
that name, with the request's id in place of `ID_SLOT`, so that its size stays the same.
"""

import json
import sys
from pathlib import Path

GREETING = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("work", "answer")]
ID_SLOT = b'"#########"'


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    match request:
        case {"method": "initialize"}:
            send(id=request["id"], result=GREETING)
        case {"method": "tools/list"}:
            send(id=request["id"], result={"tools": TOOLS})
        case {"method": "tools/call", "params": {"arguments": {"count": count}, "_meta": meta}}:
            for step in range(count):
                progress = {"progressToken": meta["progressToken"], "progress": step, "message": "x" * 50_000}
                send(method="notifications/progress", params=progress)
            Path("flooded").touch()
            send(id=request["id"], result={"content": []})
        case {"method": "tools/call"}:
            request_id = str(request["id"]).encode().ljust(len(ID_SLOT))
            sys.stdout.buffer.write(Path("answer").read_bytes().replace(ID_SLOT, request_id, 1) + b"\n")
            sys.stdout.flush()
        case {"method": _, "id": request_id}:
            send(id=request_id, error={"code": -32601, "message": "no such method"})
