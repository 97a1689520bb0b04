"""An ACP agent that follows a script, and logs all that it is sent to `agent.log` in its working directory.

The script is a JSON file. `initialize`, `session/new` and any other method name give what to add to that
method's result, or with `error` the error to answer with. `replay` has the updates of a `session/load`.
`needs_login` has the methods that fail with -32000 unless a file `logged-in` was there at the start, or this
process has been authenticated. Started with `--sign-in`, it only makes that file, with `$ACCOUNT` in it.
`unknown` has the ids that it refuses to load or resume, and `unanswered` the methods that it ignores.
`prompts` maps a phrase in the prompt to steps, each with one of these keys:

    say      text; `{result}` is the answer to the last request or hub call
    update   a `session/update` payload, sent `times` times
    request  a method, with `params`; waits for the answer unless `wait` is false
    hub      a tool to call on the hub, with `arguments`; reported as `title` (default `hub_TOOL`), after a
             permission request if `ask` is set
    raw      a line to write as it is
    until    `cancel`, or a file to wait for
    deaf     a method to request without end, while reading nothing
    exit     a status to exit with
    end      the answer to the prompt: `result` or `error`; with `goes_on`, the later steps are still played
"""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path

SCRIPT = json.loads(Path(sys.argv[1]).read_text())
SESSION = "agents-own-id"
OPTIONS = [
    {"optionId": "once", "name": "Allow", "kind": "allow_once"},
    {"optionId": "always", "name": "Always", "kind": "allow_always"},
    {"optionId": "no", "name": "Reject", "kind": "reject_once"},
]
reading = threading.Lock()
writing = threading.Lock()
cancelled = threading.Event()
ids = count()
answers = {}
state = {"result": "", "session": SESSION, "is_logged_in": os.path.exists("logged-in")}


def write(line):
    with writing:
        print(line, flush=True)


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}))


def update(payload):
    send(method="session/update", params={"sessionId": state["session"], "update": payload})


def request(method, params, wait=True):
    request_id = next(ids)
    answers[request_id] = queue.Queue()
    send(id=request_id, method=method, params={"sessionId": state["session"], **params})
    return answers[request_id].get() if wait else None


def ask_hub(method, **params):
    hub, request_id = state["hub"], next(ids)
    print(
        json.dumps({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}), file=hub.stdin
    )
    hub.stdin.flush()
    return next(it for it in map(json.loads, hub.stdout) if it.get("id") == request_id)


def connect(server):
    command = [server["command"], *server["args"]]
    state["hub"] = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    ask_hub("tools/list")


def call_hub(step):
    arguments = step.get("arguments", {})
    call = {"toolCallId": f"c{next(ids)}", "title": step.get("title", f"hub_{step['hub']}"), "kind": "other"}
    update({"sessionUpdate": "tool_call", **call, "status": "in_progress", "rawInput": arguments})
    picked = "once"
    if step.get("ask"):
        answer = request("session/request_permission", {"toolCall": call, "options": OPTIONS})
        picked = answer["result"]["outcome"].get("optionId")
    result = {"isError": True, "content": [{"type": "text", "text": "It did not run."}]}
    if picked == "once":
        result = ask_hub("tools/call", name=step["hub"], arguments=arguments).get("result", result)
    state["result"] = "".join(block.get("text", "") for block in result["content"])
    status = "failed" if result.get("isError") else "completed"
    update({"sessionUpdate": "tool_call_update", "toolCallId": call["toolCallId"], "status": status})


def play(step):
    if "say" in step:
        text = step["say"].replace("{result}", state["result"])
        update({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}})
    elif "update" in step:
        for _ in range(step.get("times", 1)):
            update(step["update"])
    elif "request" in step:
        answer = request(step["request"], step.get("params", {}), step.get("wait", True)) or {}
        state["result"] = json.dumps(answer.get("result", answer.get("error")))
    elif "hub" in step:
        call_hub(step)
    elif "raw" in step:
        write(step["raw"])
    elif "deaf" in step:
        with reading:
            for request_id in ids:
                send(id=request_id, method=step["deaf"])
    elif "until" in step:
        while not (cancelled.is_set() if step["until"] == "cancel" else os.path.exists(step["until"])):
            time.sleep(0.005)
    else:
        print("out of luck", file=sys.stderr, flush=True)
        os._exit(step["exit"])


def run(request_id, params):
    state["session"] = params["sessionId"]
    said = "".join(block.get("text", "") for block in params["prompt"]).rpartition("</gateway-note>")[2]
    is_answered = False
    for step in next((it for phrase, it in SCRIPT.get("prompts", {}).items() if phrase in said), []):
        if "end" in step:
            send(id=request_id, **step["end"])
            is_answered = True
            if not step.get("goes_on"):
                break
        else:
            play(step)
        if cancelled.is_set():
            break
    if not is_answered:
        send(id=request_id, result={"stopReason": "cancelled" if cancelled.is_set() else "end_turn"})


def answer(method, params):
    scripted = SCRIPT.get(method, {})
    if "error" in scripted:
        return scripted
    if method in ("session/load", "session/resume") and params["sessionId"] in SCRIPT.get("unknown", ()):
        return {"error": {"code": -32002, "message": "No such session"}}
    if params.get("mcpServers") and any(
        "hub" in it for steps in SCRIPT.get("prompts", {}).values() for it in steps
    ):
        connect(params["mcpServers"][0])
    if method in ("authenticate", "logout"):
        state["is_logged_in"] = method == "authenticate"
        told = "authenticated" if state["is_logged_in"] else "unauthenticated"
        send(method="auth/status_update", params={"state": told})
    if method == "session/load":
        state["session"] = params["sessionId"]
        for payload in SCRIPT.get("replay", ()):
            update(payload)
    usual = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": SESSION}}
    return {"result": usual.get(method, {}) | scripted}


def main():
    if "--sign-in" in sys.argv:
        Path("logged-in").write_text(os.environ.get("ACCOUNT", ""))
        return
    for line in sys.stdin:
        with reading, open("agent.log", "a") as log:
            log.write(line)
        message = json.loads(line)
        method, params = message.get("method"), message.get("params")
        if method is None:
            answers.get(message["id"], queue.Queue()).put(message)
        elif method in SCRIPT.get("needs_login", ()) and not state["is_logged_in"]:
            send(id=message["id"], error={"code": -32000, "message": "Authentication required"})
        elif method == "session/cancel":
            cancelled.set()
        elif method == "session/prompt":
            cancelled.clear()
            threading.Thread(target=run, args=(message["id"], params), daemon=True).start()
        elif "id" in message and method not in SCRIPT.get("unanswered", ()):
            send(id=message["id"], **answer(method, params))
    os._exit(0)


main()
