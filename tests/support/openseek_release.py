"""What openseek 0.8.1 does with flags, keys, model.json and jobs, as read in its source. It has no model.

It answers each prompt with its settings. The key "bad" is refused, and the prompt "job" starts a job that
ends once there is a file named "go".
"""

import json
import os
import sys
import threading
import time
from pathlib import Path

HELP = "\n\nUsage: openseek serve [options]\n\nOptions:\n  --api-key <api-key>  API key for the provider.\n"
FLAGS = {"--model", "--thinking", "--api-key", "--session", "--session-root"}
SERVE_FLAGS = {"--dir", "--mcp-config", "--approval", "--system-prompt-addendum-file", "--brand-new"}
REFUSAL = (
    'Failure(client.mbt:2:5-2:18@o/client FAILED: DeepSeek API error 401: {"error": {"message": "No."}})'
)


def emit(event, **fields):
    os.write(1, json.dumps({"event": event, **fields}).encode() + b"\n")


def read_flags():
    flags, known, words = {}, FLAGS, iter(sys.argv[1:])
    for word in words:
        if word == "serve":
            known = FLAGS | SERVE_FLAGS
        elif word in known:
            flags[word] = next(words)
        else:
            sys.exit(f"error: unexpected argument '{word}' found{HELP}")
    return flags


def report_job(change, **state):
    job = {"generation": str(os.getpid()), "id": "1", "description": "Explore the parser", "state": state}
    emit("job_changed", kind=change, job=job)


def end_job():
    while not os.path.exists("go"):
        time.sleep(0.01)
    report_job("finished", kind="exited", code=0)


def main():
    flags = read_flags()
    file = Path(flags["--session-root"], "sessions", flags["--session"], "model.json")
    stored = (
        json.loads(file.read_text()) if file.exists() else {"model": "deepseek-flash", "thinking": "high"}
    )
    settings = {name: flags.get(f"--{name}", value) for name, value in stored.items()}
    variable = settings["model"].partition("-")[0].upper()
    if not (key := flags.get("--api-key") or os.getenv(variable) or os.getenv("OPENSEEK_API_KEY")):
        sys.exit(f"error: an API key is required for {settings['model']}: pass --api-key")
    emit("mcp_status", status={"servers": [{"name": "hub", "state": os.getenv("HUB_STATE", "idle")}]})
    for command in map(json.loads, sys.stdin):
        if command["command"] != "prompt":
            continue
        if "text" not in command:
            emit("command_error", error="invalid content: not text")
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(settings))
        emit("agent_step", step=1)
        if command["text"].endswith("job"):
            report_job("started", kind="running")
            report_job("updated", kind="running")
            threading.Thread(target=end_job, daemon=True).start()
        if key == "bad":
            emit("turn_failed", error=REFUSAL)
        else:
            emit("agent_finished", answer=f"{settings['model']} {settings['thinking']} {key[::-1]}")


main()
