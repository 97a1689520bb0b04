"""An MCP server with prompts, resources and questions. Its arguments are its era and its name."""

import json
import os
import sys
import time
from itertools import count

ERA, NAME = sys.argv[1:3]
MODERN = ERA == "modern"
PREFIX = "io.modelcontextprotocol/"
FORM = {"message": "Name?", "requestedSchema": {"type": "object", "properties": {"name": {"type": "string"}}}}
SIZE = {"type": "string", "enum": ["s", "l"], "enumNames": ["Small", "Large"]}
PICK = {"message": "Size?", "requestedSchema": {"type": "object", "properties": {"size": SIZE}}}
VISIT = {"mode": "url", "message": "Log in", "url": "https://a.test/", "elicitationId": "1"}
QUESTIONS = {
    "elicit": {"method": "elicitation/create", "params": FORM},
    "pick": {"method": "elicitation/create", "params": PICK},
    "sample": {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 9}},
    "use_tools": {
        "method": "sampling/createMessage",
        "params": {"messages": [], "maxTokens": 9, "tools": []},
    },
    "visit": {"method": "elicitation/create", "params": VISIT},
    "roots": {"method": "roots/list", "params": {}},
}
CAPABILITIES = {
    "tools": {"listChanged": True},
    "prompts": {"listChanged": True},
    "resources": {"subscribe": True},
    "completions": {},
    "logging": {},
}
tools = ["ask", "hold", "retract", "say", "touch", "grow", "exit", "seen"]
prompts = ["greet"]
waiting, listens, subscribed, seen = {}, {}, set(), {}
question_ids = count()


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def reply(request_id, **result):
    send(id=request_id, result={"resultType": "complete", **result} if MODERN else result)


def say(request_id, value):
    reply(request_id, content=[{"type": "text", "text": json.dumps(value)}])


def announce(method, is_wanted, **params):
    if not MODERN:
        send(method=method, params=params)
    for listen_id, wanted in listens.items():
        if is_wanted(wanted):
            send(method=method, params={**params, "_meta": {PREFIX + "subscriptionId": listen_id}})


def call(request_id, params):
    name, arguments = params["name"], params.get("arguments", {})
    with open("server.log", "a") as log:
        print(json.dumps({"what": "ran", "tool": name}), file=log)
    if name == "ask" and not MODERN:
        waiting[key := next(question_ids)] = seen["held"] if arguments.get("for_held") else request_id
        send(id=key, **QUESTIONS[arguments["kind"]])
        if arguments.get("for_held"):
            say(request_id, "asked")
    elif name == "ask" and "inputResponses" not in params:
        question = {"q": QUESTIONS[arguments["kind"]]}
        reply(request_id, resultType="input_required", inputRequests=question, requestState="mine")
    elif name == "ask":
        assert params["requestState"] == "mine"
        say(request_id, {"result": params["inputResponses"]["q"]})
    elif name == "say":
        for level in ("debug", "error") if not MODERN or PREFIX + "logLevel" in params["_meta"] else ():
            send(method="notifications/message", params={"level": level, "data": level})
        reply(request_id, **arguments)
    elif name == "touch":
        uri = arguments["uri"]
        if MODERN or uri in subscribed:
            announce(
                "notifications/resources/updated",
                lambda it: uri in it.get("resourceSubscriptions", ()),
                uri=uri,
            )
        say(
            request_id,
            sorted(subscribed.union(*(it.get("resourceSubscriptions", ()) for it in listens.values()))),
        )
    elif name == "grow":
        tools.append("grown")
        prompts.append("grown")
        for kind in ("tools", "prompts"):
            announce(f"notifications/{kind}/list_changed", lambda it, kind=kind: it.get(f"{kind}ListChanged"))
        say(request_id, "grown")
    elif name == "retract":
        send(method="notifications/cancelled", params={"requestId": next(iter(waiting))})
    elif name == "hold":
        seen["held"] = request_id
    elif name == "exit":
        os._exit(5)
    elif name == "seen":
        say(request_id, {**seen, "params": params, "pid": os.getpid()})


def answer(request_id, method, params):
    greeting = {"capabilities": CAPABILITIES, "instructions": f"Be kind to {NAME}."}
    if method == ("server/discover" if MODERN else "initialize"):
        seen["capabilities"] = params.get("capabilities")
        reply(request_id, **greeting, supportedVersions=["2026-07-28"], protocolVersion="2025-11-25")
    elif method == "subscriptions/listen" and MODERN:
        listens[request_id] = params["notifications"]
        meta = {PREFIX + "subscriptionId": request_id}
        send(method="notifications/subscriptions/acknowledged", params={"notifications": {}, "_meta": meta})
    elif method == "tools/list":
        reply(request_id, tools=[{"name": name, "inputSchema": {"type": "object"}} for name in tools])
    elif method == "tools/call":
        call(request_id, params)
    elif method == "prompts/list":
        arguments = [{"name": "who", "required": True}]
        reply(request_id, prompts=[{"name": name, "arguments": arguments} for name in prompts])
    elif method == "prompts/get":
        text = f"{NAME} {params['name']} {params['arguments']['who']}"
        reply(request_id, messages=[{"role": "user", "content": {"type": "text", "text": text}}])
    elif method == "completion/complete":
        reply(request_id, completion={"values": [NAME, params["ref"].get("name") or params["ref"]["uri"]]})
    elif method == "resources/list":
        page = params.get("cursor", "1")
        more = {"nextCursor": "2"} if page == "1" else {}
        reply(request_id, resources=[{"name": page, "uri": f"doc://{NAME}/{page}"}], **more)
    elif method == "resources/templates/list":
        reply(request_id, resourceTemplates=[{"name": "t", "uriTemplate": f"doc://{NAME}/by/{{id}}"}])
    elif method == "resources/read" and params["uri"].endswith("/missing"):
        send(
            id=request_id,
            error={"code": -32602 if MODERN else -32002, "message": "gone", "data": {"n": 2**70}},
        )
    elif method == "resources/read" and params["uri"].endswith("/fatal"):
        os._exit(5)
    elif method == "resources/read":
        reply(request_id, contents=[{"uri": params["uri"], "text": NAME}])
    elif method in ("resources/subscribe", "resources/unsubscribe", "logging/setLevel") and not MODERN:
        subscribed.symmetric_difference_update([params["uri"]] if "uri" in params else [])
        seen["level"] = params.get("level")
        reply(request_id)
    elif "SLOW" not in os.environ:
        send(id=request_id, error={"code": -32601, "message": "no such method"})


time.sleep(float(os.environ.get("SLOW", 0)))
for line in sys.stdin:
    message = json.loads(line)
    if "method" not in message:
        say(waiting.pop(message["id"]), {key: message[key] for key in ("result", "error") if key in message})
    elif "id" in message:
        answer(message["id"], message["method"], message.get("params", {}))
    elif message["method"] == "notifications/cancelled":
        listens.pop(message["params"]["requestId"], None)
        seen["cancels"] = seen.get("cancels", 0) + 1
    elif message["method"] == "notifications/roots/list_changed":
        seen["roots_changed"] = seen.get("roots_changed", 0) + 1
