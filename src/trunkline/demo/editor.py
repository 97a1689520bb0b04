"""The demo's editor: a small ACP client that prints what a real one would draw."""

import json
import re
import subprocess
import textwrap
from typing import Any

import click

Json = dict[str, Any]


class GatewayFailed(Exception):
    pass


def say(speaker: str, text: str, colour: str | None = None) -> None:
    lines = [part for line in text.splitlines() for part in textwrap.wrap(line, 86)]
    click.echo(click.style(f"  {speaker:<12}", fg=colour, bold=True) + ("\n" + " " * 14).join(lines))


class Editor:
    def __init__(self, gateway: subprocess.Popen[bytes]) -> None:
        assert gateway.stdin and gateway.stdout
        self.facts: Json = {}
        """The `_meta` of every update and question so far."""
        self._to_gateway, self._from_gateway = gateway.stdin, gateway.stdout
        self._text = ""

    def request(self, method: str, params: Json) -> Json:
        self._send({"id": method, "method": method, "params": params})
        while "method" in (message := self.receive()):
            pass
        if "error" in message:
            raise GatewayFailed(message["error"]["message"])
        if self._text:
            say("model read", self._text, "magenta")
            self._text = ""
        return dict(message["result"])

    def receive(self) -> Json:
        if not (line := self._from_gateway.readline()):
            raise GatewayFailed("the gateway ended")
        message: Json = json.loads(line)
        if message.get("method") == "session/update":
            self._draw(message["params"]["update"])
        elif message.get("method") == "session/request_permission":
            outcome = {"outcome": "selected", "optionId": self._choose(message["params"])["optionId"]}
            self._send({"id": message["id"], "result": {"outcome": outcome}})
        return message

    def _choose(self, request: Json) -> Json:
        """The demo's user allows every call but a repeat."""
        self.facts |= (meta := request.get("_meta", {}))
        if is_repeat := "trunkline/repeats" in meta:
            say("question", request["toolCall"]["content"][0]["content"]["text"].replace("\\", ""), "yellow")
        option: Json = request["options"][-1 if is_repeat else 0]
        say("permission", option["name"], "yellow")
        return option

    def _draw(self, update: Json) -> None:
        self.facts |= update.get("_meta", {})
        match update:
            case {"sessionUpdate": "agent_message_chunk"}:
                self._text += update["content"]["text"]
            case {"sessionUpdate": "tool_call"}:
                say("tool call", f"{update['title']} {json.dumps(update.get('rawInput', {}))}", "cyan")
            case {"status": "completed" | "failed" as status}:
                markdown = "\n".join(item["content"]["text"] for item in update["content"])
                say(status, re.sub(r"```\n?", "", markdown), "green" if status == "completed" else "red")
            case {"sessionUpdate": "notice"}:
                say("notice", update.get("description") or update["title"], "blue")

    def _send(self, message: Json) -> None:
        self._to_gateway.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self._to_gateway.flush()
