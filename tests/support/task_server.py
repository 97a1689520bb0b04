"""An MCP server with tasks, in either revision: `task_server.py legacy|modern [FLAG...]`.

It speaks on stdio, or with `--http` on a loopback port, which it prints. It keeps each task in `tasks/` in
its working folder, so a task outlives the process, and deleting its file makes it expire. It logs each
request, and each call that it runs, to `server.log`.

`required`, `optional` and the read-only `look` may be tasks, and `plain` never is. Their arguments:

    until    the task works until this file exists
    ask      it first asks for a name
    end      "tool_error", "rpc_error" or "cancelled", instead of a result that repeats the arguments
    stubborn it goes on after `tasks/cancel`
    slow     the handle is held back until this file exists
    poll_ms  its polling interval
    id       its id, instead of a random one

With `--impatient`, the legacy `tasks/result` answers with an error until the task has ended.
"""

import contextlib
import json
import os
import secrets
import sys
import threading
import time
from pathlib import Path

IS_MODERN = "modern" in sys.argv
EXTENSION, RELATED = "io.modelcontextprotocol/tasks", "io.modelcontextprotocol/related-task"
SUPPORT = {"required": "required", "optional": "optional", "look": "optional", "plain": "forbidden"}
FORM = {"type": "object", "properties": {"name": {"type": "string"}}}
QUESTION = {"method": "elicitation/create", "params": {"message": "Who?", "requestedSchema": FORM}}
BROKEN = {"code": -32602, "message": "the job broke"}
FOLDER = Path("tasks")
LOCK = threading.Lock()


class Refusal(Exception):
    def __init__(self, code, message):
        self.error = {"code": code, "message": message}


def entry(era, *flags, **settings):
    """For a config."""
    return {"command": sys.executable, "args": ["-IS", __file__, era, *flags], **settings}


@contextlib.asynccontextmanager
async def on_http(world, era):
    """Runs one in the project's folder, and yields its entry."""
    import asyncio  # Here, since the server itself is to start quickly.

    argv = [sys.executable, "-IS", __file__, era, "--http"]
    process = await asyncio.create_subprocess_exec(*argv, cwd=world.project, stdout=asyncio.subprocess.PIPE)
    try:
        yield {"url": f"http://127.0.0.1:{int(await process.stdout.readline())}/mcp"}
    finally:
        process.kill()
        await process.wait()


def log(what, **more):
    with open("server.log", "a") as file:
        file.write(json.dumps({"what": what, **more}) + "\n")


def save(task):
    with LOCK:
        (draft := FOLDER / f"draft-{os.getpid()}").write_text(json.dumps(task))
        draft.replace(FOLDER / task["id"])


def load(task_id):
    try:
        return json.loads((FOLDER / task_id).read_text())
    except FileNotFoundError:
        raise Refusal(-32602, "Task not found") from None


def status_of(task):
    if task.get("is_cancelled"):
        return "cancelled"
    if task.get("ask") and "answer" not in task:
        return "input_required"
    if not os.path.exists(task.get("until", ".")):
        return "working"
    endings = {"rpc_error": "failed", "cancelled": "cancelled"} | (
        {} if IS_MODERN else {"tool_error": "failed"}
    )
    return endings.get(task.get("end"), "completed")


def result_of(task):
    text = json.dumps({key: it for key, it in task.items() if key != "id"})
    return {"content": [{"type": "text", "text": text}], "isError": task.get("end") == "tool_error"}


def state_of(task):
    status, moment, unit = status_of(task), "2026-01-01T00:00:00Z", "Ms" if IS_MODERN else ""
    return {
        "taskId": task["id"],
        "status": status,
        "statusMessage": f"It is {status}.",
        "createdAt": task.get("created", moment),
        "lastUpdatedAt": moment,
        f"ttl{unit}": None,
        f"pollInterval{unit}": task.get("poll_ms", 20),
    }


def has_extension(params):
    return EXTENSION in params["_meta"]["io.modelcontextprotocol/clientCapabilities"].get("extensions", {})


def call(params):
    name, task = params["name"], {"id": secrets.token_hex(8), **params.get("arguments", {})}
    is_task = name != "plain" and (has_extension(params) if IS_MODERN else "task" in params)
    if name == "required" and not is_task:
        raise Refusal(-32021 if IS_MODERN else -32601, "This tool needs a task")
    log("ran", tool=name, arguments=params.get("arguments", {}), task=task["id"] if is_task else None)
    if not is_task:
        return result_of(task)
    save(task)
    while not os.path.exists(task.get("slow", ".")):
        time.sleep(0.02)
    return state_of(task) | {"resultType": "task"} if IS_MODERN else {"task": state_of(task)}


def await_result(task_id, send):
    tag, has_asked = {"_meta": {RELATED: {"taskId": task_id}}}, False
    while (status := status_of(task := load(task_id))) in ("working", "input_required"):
        if "--impatient" in sys.argv:
            raise Refusal(-32602, "Task not completed yet")
        if status == "input_required" and not has_asked:
            has_asked = True
            send({"id": task_id, "method": QUESTION["method"], "params": QUESTION["params"] | tag})
        time.sleep(task.get("poll_ms", 20) / 1000)
    if status == "cancelled":
        raise Refusal(-32603, "The task has no result")
    if task.get("end") == "rpc_error":
        raise Refusal(**BROKEN)
    return result_of(task) | tag


def about_task(method, params, send):
    if IS_MODERN and not has_extension(params):
        raise Refusal(-32021, "Missing required client capability")
    task = load(params["taskId"])
    if method == "tasks/result" and not IS_MODERN:
        return await_result(task["id"], send)
    if method == "tasks/update" and IS_MODERN:
        save(task | {"answer": params["inputResponses"]["who"]})
        return {}
    if method == "tasks/cancel":
        save(task := task | {"is_cancelled": not task.get("stubborn")})
        return {} if IS_MODERN else state_of(task)
    inline = {
        "completed": {"result": result_of(task)},
        "failed": {"error": BROKEN},
        "input_required": {"inputRequests": {"who": QUESTION}},
    }
    state = state_of(task)
    return state | (inline.get(state["status"], {}) if IS_MODERN else {})


def answer(method, params, send):
    if method == "server/discover" and IS_MODERN:
        return {
            "supportedVersions": ["2026-07-28"],
            "capabilities": {"tools": {}, "extensions": {EXTENSION: {}}},
        }
    if method == "initialize" and not IS_MODERN:
        capabilities = {"tools": {}, "tasks": {"cancel": {}, "requests": {"tools": {"call": {}}}}}
        about = {"name": "tasks", "version": "1"}
        return {"protocolVersion": "2025-11-25", "capabilities": capabilities, "serverInfo": about}
    if method == "tools/list":
        tools = [
            {"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": name == "look"}}
            | ({} if IS_MODERN else {"execution": {"taskSupport": support}})
            for name, support in SUPPORT.items()
        ]
        return {"tools": tools}
    if method == "tools/call":
        return call(params)
    if method.startswith("tasks/"):
        log(method, task=params["taskId"], at=time.monotonic())
        return about_task(method, params, send)
    raise Refusal(-32601, "Method not found")


def take(message, send):
    if "method" not in message:
        save(load(message["id"]) | {"answer": message.get("result") or message["error"]})
    elif "id" in message:
        try:
            result = answer(message["method"], message.get("params", {}), send)
            send({"id": message["id"], "result": ({"resultType": "complete"} if IS_MODERN else {}) | result})
        except Refusal as refusal:
            send({"id": message["id"], "error": refusal.error})


def encoded(message):
    return json.dumps({"jsonrpc": "2.0", **message}).encode()


def serve_stdio():
    def send(message):
        with LOCK:
            os.write(1, encoded(message) + b"\n")

    log("started", pid=os.getpid())
    for line in sys.stdin:
        threading.Thread(target=take, args=(json.loads(line), send), daemon=True).start()


def serve_http():
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            task_id = message.get("params", {}).get("taskId")
            if IS_MODERN and task_id and self.headers["mcp-name"] != task_id:
                return self.send_error(400)
            if os.path.exists("down"):
                log("turned away")
                return self.send_error(503)
            self.send_response(200 if "id" in message and "method" in message else 202)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            return take(message, lambda it: self.wfile.write(b"data: " + encoded(it) + b"\n\n"))

        def do_GET(self):
            self.send_error(405)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 512

        def handle_error(self, *_):
            """Its client may have been killed."""

    server = Server(("127.0.0.1", 0), Handler)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    serve_http() if "--http" in sys.argv else serve_stdio()
