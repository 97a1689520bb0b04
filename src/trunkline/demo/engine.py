"""The demo's engine: a program of events whose model is a script.

For each prompt it calls one tool of the session's hub, and then repeats the result as its answer. It uses
only what docs/events.md describes, so it is also a starting point for an engine of your own.
"""

import json
import os
import subprocess
import sys
from itertools import count
from typing import Any

Json = dict[str, Any]

_SCRIPT: dict[str, Json] = {
    "Order tea.": {"name": "shop__order", "arguments": {"item": "tea"}},
    "Order milk.": {"name": "shop__order", "arguments": {"item": "milk"}},
    "Pay for both.": {"name": "shop__charge", "arguments": {"amount": "$7"}},
    "Try paying again.": {"name": "shop__charge", "arguments": {"amount": "$7"}},
    "Did it go through?": {"name": "shop__list_charges", "arguments": {}},
}


class Hub:
    """An MCP client of the session's hub, which asks one thing at a time."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin and process.stdout
        self._to_hub, self._from_hub = process.stdin, process.stdout
        self._ids = count(1)
        client = {"name": "trunkline-demo", "version": "1"}
        self.request(
            "initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
        )
        self._send({"method": "notifications/initialized"})

    def request(self, method: str, params: Json) -> Json:
        self._send({"id": next(self._ids), "method": method, "params": params})
        for message in map(json.loads, self._from_hub):
            if "result" in message:
                return dict(message["result"])
            if "error" in message:
                sys.exit(f"the hub refused {method}: {message['error']['message']}")
        sys.exit(f"the hub ended before it answered {method}")

    def _send(self, message: Json) -> None:
        self._to_hub.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._to_hub.flush()


def _answer(hub: Hub, prompt: str) -> str:
    # The gateway may put notes for the model around what the user typed.
    call = next(call for phrase, call in _SCRIPT.items() if phrase in prompt)
    return "\n".join(part["text"] for part in hub.request("tools/call", call)["content"])


def _emit(event: Json) -> None:
    print(json.dumps(event), flush=True)


def main() -> None:
    address, pipe = json.loads(os.environ["TRUNKLINE_HUB"]), subprocess.PIPE
    with subprocess.Popen([address["command"], *address["args"]], stdin=pipe, stdout=pipe) as process:
        hub = Hub(process)
        for command in map(json.loads, sys.stdin):
            if command["type"] == "prompt":
                _emit({"type": "text_delta", "delta": _answer(hub, command["text"])})
                _emit({"type": "done", "result": {"status": "completed"}})


if __name__ == "__main__":
    main()
