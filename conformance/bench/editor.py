"""An ACP client that allows whatever it is asked, and leaves updates unparsed until the clock has stopped."""

import time
from contextlib import contextmanager

import orjson

from conformance.bench.channels import Pipes
from conformance.bench.processes import running


class Editor:
    def __init__(self, process, folder):
        self._pipes, self._place = Pipes(process), {"cwd": str(folder), "mcpServers": []}
        self.seconds, self._lines = 0, []

    def ask(self, method, **params):
        """Sets `seconds` to how long the answer took."""
        self._lines, began = [], time.perf_counter()
        self._pipes.send({"jsonrpc": "2.0", "id": "ours", "method": method, "params": params})
        while True:
            if b'"session/update"' in (line := self._pipes.receive_line()):
                self._lines.append(line)
            elif "method" not in (message := orjson.loads(line)):
                self.seconds = time.perf_counter() - began
                assert "result" in message, message
                return message["result"]
            elif "id" in message:
                self._allow(message)

    def open(self):
        return self.ask("session/new", **self._place)["sessionId"]

    def load(self, session):
        self.ask("session/load", sessionId=session, **self._place)

    def prompt(self, session, text):
        """Returns the pieces of the agent's text."""
        result = self.ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}])
        assert result["stopReason"] == "end_turn", result
        return [update["content"]["text"] for update in self.updates("agent_message_chunk")]

    def updates(self, kind):
        """Those that came before the last answer."""
        updates = (orjson.loads(line)["params"]["update"] for line in self._lines)
        return [update for update in updates if update["sessionUpdate"] == kind]

    def _allow(self, request):
        option = next(it["optionId"] for it in request["params"]["options"] if it["kind"] == "allow_once")
        outcome = {"outcome": "selected", "optionId": option}
        self._pipes.send({"jsonrpc": "2.0", "id": request["id"], "result": {"outcome": outcome}})


@contextmanager
def editing(command, world):
    """Yields the process, and an editor that has greeted it."""
    with running(command, world) as process:
        editor = Editor(process, world.project)
        editor.ask("initialize", protocolVersion=1)
        yield process, editor
