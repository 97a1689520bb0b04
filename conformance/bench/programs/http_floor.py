"""The forwarder behind uvicorn, which makes a task for each call.

Its arguments are the port and the server's command.
"""

import sys

import orjson
import uvicorn
import uvloop
from forwarder import Forwarder

forwarder = Forwarder()


async def app(scope, receive, send):
    body, more = b"", True
    while more:
        part = await receive()
        body, more = body + part["body"], part["more_body"]
    answer = await forwarder.forward(orjson.loads(body))
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
    await send({"type": "http.response.start", "status": 200 if answer else 202, "headers": headers})
    await send({"type": "http.response.body", "body": answer})


async def main():
    await forwarder.start(sys.argv[2:])
    quiet = {"log_level": "error", "access_log": False, "server_header": False, "proxy_headers": False}
    settings = uvicorn.Config(
        app, "127.0.0.1", int(sys.argv[1]), http="httptools", ws="none", lifespan="off", **quiet
    )
    await uvicorn.Server(settings).serve()


uvloop.run(main())
