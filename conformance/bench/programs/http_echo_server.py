"""The echo server on streamable HTTP, with a session. Its argument is the port.

It answers in JSON at /json, and with an event stream at /events, as the official SDKs do by default.
A call with `hold` is not answered until that many calls are waiting.
"""

import asyncio
import sys

import orjson
import uvicorn

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "ping": {},
    "tools/list": {"tools": [{"name": "echo0", "inputSchema": {"type": "object"}}]},
}
waiting = []


async def hold(count):
    waiting.append(turn := asyncio.Event())
    while len(waiting) >= count:
        for _ in range(count):
            waiting.pop().set()
    await turn.wait()


async def reply_to(request):
    if request["method"] == "tools/call":
        arguments = request["params"]["arguments"]
        if "hold" in arguments:
            await hold(arguments["hold"])
        return {"result": {"content": [{"type": "text", "text": arguments["text"]}]}}
    if request["method"] in RESULTS:
        return {"result": RESULTS[request["method"]]}
    return {"error": {"code": -32601, "message": "No such method"}}


async def respond(scope, body):
    if scope["path"] not in ("/json", "/events"):
        return 404, [(b"content-length", b"0")], b""
    if scope["method"] != "POST":
        return 405, [(b"content-length", b"0")], b""
    if "id" not in (request := orjson.loads(body)):
        return 202, [(b"content-length", b"0")], b""
    answer = orjson.dumps({"jsonrpc": "2.0", "id": request["id"], **await reply_to(request)})
    session = (b"mcp-session-id", b"bench")
    if scope["path"] == "/events":
        return 200, [session, (b"content-type", b"text/event-stream")], b"data: %s\n\n" % answer
    return (
        200,
        [session, (b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))],
        answer,
    )


async def app(scope, receive, send):
    body, more = b"", True
    while more:
        part = await receive()
        body, more = body + part["body"], part["more_body"]
    status, headers, answer = await respond(scope, body)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": answer})


quiet = {"log_level": "error", "access_log": False, "server_header": False, "proxy_headers": False}
uvicorn.run(app, port=int(sys.argv[1]), loop="uvloop", http="httptools", ws="none", lifespan="off", **quiet)
