"""A server with an MCP App, on stdio, in either era. Each answer names the server that gave it.

Its arguments are the era, its name, its page's URI, and the name of the tool that its page's button calls.
"""

import json
import os
import sys

ERA, NAME, PAGE, BUTTON = sys.argv[1:5]
FLAGS = sys.argv[5:]
PAGE_TYPE = "text/html;profile=mcp-app"
POLICY = {"ui": {"csp": {"connectDomains": ["https://example.com"]}}}
OFFER = {"capabilities": {"tools": {}, "resources": {}}}
greeted_with = {}


def tool(name, **meta):
    return {
        "name": name,
        "description": f"The {name} tool.",
        "inputSchema": {"type": "object"},
        "_meta": meta,
    }


def answer(method, params):
    declared = params.get("_meta", {}).get("io.modelcontextprotocol/clientCapabilities", greeted_with)
    has_apps = "io.modelcontextprotocol/ui" in declared.get("extensions", {})
    if method == "server/discover" and ERA == "modern":
        return {"supportedVersions": ["2026-07-28"], **OFFER}
    if method == "initialize" and ERA == "legacy":
        greeted_with.update(params["capabilities"])
        return {"protocolVersion": "2025-11-25", "serverInfo": {"name": NAME, "version": "1"}, **OFFER}
    if method == "tools/list":
        show = tool(f"show-{NAME}", ui={"resourceUri": PAGE}, **{"ui/resourceUri": PAGE})
        tools = [show, tool(BUTTON, ui={"visibility": ["app"]}), tool("think", ui={"visibility": ["model"]})]
        return {"tools": tools + [tool(f"extra-{NAME}")] * has_apps}
    if method == "resources/list":
        return {
            "resources": [{"uri": PAGE, "name": NAME, "_meta": POLICY}]
            * (has_apps and "--lists-page" in FLAGS)
        }
    if method == "resources/templates/list":
        return {"resourceTemplates": []}
    if method == "resources/read" and params["uri"] == PAGE:
        return {"contents": [{"uri": PAGE, "mimeType": PAGE_TYPE, "text": NAME, "_meta": POLICY}]}
    if method == "tools/call":
        with open("server.log", "a") as log:
            log.write(json.dumps({"what": "ran", "tool": f"{NAME} {params['name']}"}) + "\n")
        arguments = params.get("arguments", {})
        if arguments.get("die"):
            os._exit(3)
        text = NAME * arguments.get("size", 1)
        whole = {"structuredContent": {"text": text}, "_meta": {"view": text}}
        return {"content": [{"type": "text", "text": text}], **whole}
    return None


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request and "method" in request:
        result = answer(request["method"], request.get("params", {}))
        if result and ERA == "modern":
            result |= {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "private"}
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such thing"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
