"""An MCP server on stdio that gives the results in a file, however wrong they are, and logs each request.

The file has an `era`, its `capabilities`, and `stages`. A stage maps a method to its result, with the cursor
after a space if one was sent. The tool `next` moves on a stage, `end_listen` ends the listen, and any other
returns its argument `result`, or else its arguments.
"""

import json
import sys
from pathlib import Path

script = json.loads(Path(sys.argv[1]).read_text())
stages, listen = script["stages"], None


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def notify(method, **params):
    tag = {} if listen is None else {"_meta": {"io.modelcontextprotocol/subscriptionId": listen}}
    send(method=f"notifications/{method}", params=params | tag)


def call(params):
    global listen
    arguments = params.get("arguments", {})
    if params["name"] == "next":
        del stages[0]
        if script["era"] == "legacy" or listen is not None:
            notify("tools/list_changed")
    elif params["name"] == "end_listen":
        if arguments["how"] != "cancel":
            send(id=listen, result={"resultType": "complete"})
        if arguments["how"] != "result":
            send(method="notifications/cancelled", params={"requestId": listen})
        listen = None
    if "result" in arguments and "inputResponses" not in params:
        return arguments["result"]
    return {"content": [{"type": "text", "text": json.dumps(params.get("inputResponses", arguments))}]}


for line in sys.stdin:
    message = json.loads(line)
    method, params = message.get("method"), message.get("params", {})
    if method is None or "id" not in message:
        continue
    with open("server.log", "a") as log:
        print(json.dumps({"what": method}), file=log)
    greeting = {"capabilities": script["capabilities"], "serverInfo": {"name": "listing", "version": "1"}}
    if method == "subscriptions/listen":
        listen = message["id"]
        notify("subscriptions/acknowledged", notifications=params["notifications"])
        continue
    if method == "tools/call":
        result = call(params)
    elif method == "initialize":
        result = greeting | {"protocolVersion": params["protocolVersion"]}
    elif method == "server/discover" and script["era"] == "modern":
        result = greeting | {"supportedVersions": ["2026-07-28"], "resultType": "complete"}
    else:
        result = stages[0].get(f"{method} {params['cursor']}" if "cursor" in params else method)
    if result is None:
        send(id=message["id"], error={"code": -32601, "message": "not in the script"})
    else:
        send(id=message["id"], result=result)
