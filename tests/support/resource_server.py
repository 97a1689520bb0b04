"""A legacy MCP server whose URIs are the same in every copy. Its argument is its name, which it reads out."""

import json
import os
import sys

NAME = sys.argv[1]
LINKS = [
    {"type": "resource_link", "name": "schema", "uri": "db://schema"},
    {"type": "resource", "resource": {"uri": "db://tables/users", "text": NAME}},
    {"type": "resource_link", "name": "own", "uri": f"own://{NAME}"},
]
PUBLIC = {"ttlMs": 1000, "cacheScope": "public"}
subscribed = set()


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def answer(method, params):
    match method:
        case "initialize":
            offered = {"tools": {}, "prompts": {}, "resources": {"subscribe": True}, "completions": {}}
            return {"protocolVersion": "2025-11-25", "capabilities": offered}
        case "tools/list":
            return {
                "tools": [{"name": it, "inputSchema": {"type": "object"}} for it in ("link", "touch")],
                **PUBLIC,
            }
        case "tools/call":
            for uri in subscribed if params["name"] == "touch" else ():
                send(method="notifications/resources/updated", params={"uri": uri})
            return {"content": LINKS, "structuredContent": {"subscribed": sorted(subscribed)}}
        case "prompts/list":
            return {"prompts": [{"name": "link"}], **PUBLIC}
        case "prompts/get":
            return {"messages": [{"role": "user", "content": it} for it in LINKS], **PUBLIC}
        case "resources/list":
            return {
                "resources": [{"name": NAME, "uri": it} for it in ("db://schema", f"own://{NAME}")],
                **PUBLIC,
            }
        case "resources/templates/list":
            return {"resourceTemplates": [{"name": NAME, "uriTemplate": "db://tables/{name}"}], **PUBLIC}
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": f"{NAME} {params['uri']}"}], **PUBLIC}
        case "completion/complete":
            return {"completion": {"values": [NAME, params["ref"]["uri"]]}}
        case "resources/subscribe" | "resources/unsubscribe":
            subscribed.symmetric_difference_update([params["uri"]])
            return {}


for line in sys.stdin:
    message = json.loads(line)
    if "id" not in message or message["method"] == os.environ.get("IGNORES"):
        continue
    if (result := answer(message["method"], message.get("params", {}))) is None:
        send(id=message["id"], error={"code": -32601, "message": "no such method"})
    else:
        send(id=message["id"], result=result)
