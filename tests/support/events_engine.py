"""An engine that speaks the event union, as anyone might write one. It imports nothing of Trunkline's.

Its argument is a script that maps a phrase to steps, as the simulator's does. A step may have `raw`
(lines, or objects, to write as they are), `text`, `wait_for_file`, `exit`, `ask` and `tool_calls` to the hub.
"""

import json
import os
import queue
import subprocess
import sys
import threading
from pathlib import Path

script = json.loads(Path(sys.argv[1]).read_text())
prompts, answers, cancelled = queue.Queue(), queue.Queue(), threading.Event()
address = json.loads(os.environ["TRUNKLINE_HUB"])
hub = subprocess.Popen([address["command"], *address["args"]], stdin=-1, stdout=-1, text=True)


def emit(kind, **fields):
    print(json.dumps({"type": kind, **fields}), flush=True)


def ask_hub(method, **params):
    print(
        json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
        file=hub.stdin,
        flush=True,
    )
    return next(message for message in map(json.loads, hub.stdout) if "id" in message)


def play(step, result):
    for line in step.get("raw", ()):
        print(line if isinstance(line, str) else json.dumps(line), flush=True)
    pieces = step.get("text", ())
    for piece in [pieces] if isinstance(pieces, str) else pieces:
        emit("text_delta", delta=piece.replace("{result}", result))
    while "wait_for_file" in step and not Path(step["wait_for_file"]).exists() and not cancelled.wait(0.005):
        pass
    if "exit" in step:
        print("out of memory", file=sys.stderr, flush=True)
        os._exit(step["exit"])
    if "ask" in step:
        print(json.dumps(step["ask"]), flush=True)
        result = json.dumps(answers.get())
    for call in step.get("tool_calls", ()):
        response = ask_hub("tools/call", name=call["mcp"], arguments=call["arguments"])
        result = response["result"]["content"][0]["text"] if "result" in response else str(response["error"])
    return result


def work():
    ask_hub("initialize", protocolVersion="2025-11-25", capabilities={})
    while True:
        text, result = prompts.get(), ""
        cancelled.clear()
        for step in next((script[it] for it in script if it in text), [{"text": f"You said: {text}"}]):
            if not cancelled.is_set():
                result = play(step, result)
        if not step.get("silent"):
            emit("done", result={"status": "cancelled" if cancelled.is_set() else "completed"})


threading.Thread(target=work, daemon=True).start()
for command in map(json.loads, sys.stdin):
    with open("commands.log", "a") as log:
        print(json.dumps(command), file=log)
    if command["type"] == "prompt":
        prompts.put(command["text"])
    elif command["type"] == "answer":
        answers.put(command)
    elif command["type"] == "cancel":
        cancelled.set()
