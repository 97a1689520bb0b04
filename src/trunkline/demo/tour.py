"""Plays the demo's scenes, and checks what the gateway said against what the server did."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from trunkline.demo import engine, server
from trunkline.demo.editor import Editor, GatewayFailed, say

_TRUNKLINE = [sys.executable, "-m", "trunkline"]
_INTRODUCTION = """\
Trunkline demo. An editor drives a real gateway over ACP, and the gateway runs a real MCP server.
The engine is a small script, whose model repeats each tool result. No network is used."""


def show() -> int:
    click.echo(_INTRODUCTION)
    program = shlex.join([sys.executable, "-I", engine.__file__])
    command = [*_TRUNKLINE, "acp", "--engine", "events", "--engine-command", program]
    with tempfile.TemporaryDirectory(prefix="trunkline-demo-") as folder, tempfile.TemporaryFile("w+") as log:
        env = os.environ | {"TRUNKLINE_HOME": folder}  # The user's own settings play no part.
        pipe = subprocess.PIPE
        try:
            with subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=log, env=env, cwd=folder
            ) as gateway:
                _play(Editor(gateway), Path(folder), env)
        except GatewayFailed as error:
            log.seek(0)
            click.echo(f"\nThe demo failed: {error}\n{log.read()}", err=True)
            return 1
    return 0


def _play(editor: Editor, folder: Path, env: dict[str, str]) -> None:
    editor.request("initialize", {"protocolVersion": 1, "clientCapabilities": {"session": {"notices": {}}}})
    shop = {"name": "shop", "command": sys.executable, "args": ["-I", server.__file__], "env": []}
    session = editor.request("session/new", {"cwd": str(folder), "mcpServers": [shop]})["sessionId"]

    def prompt(text: str) -> None:
        say("you", text)
        editor.request("session/prompt", {"sessionId": session, "prompt": [{"type": "text", "text": text}]})

    _heading("1. A call that works")
    prompt("Order tea.")

    _heading("2. The server dies before it reads the call. Delivered: no, so the call is resent")
    prompt("Order milk.")
    if resent := editor.facts.get("trunkline/resent"):
        _expect([attempt["delivered"] for attempt in resent], ["no"])
    else:
        _expect(editor.facts.get("trunkline/failure", {}).get("delivered"), "unknown")
        say("", "Only Linux can prove that a call was never read. Here it stays unknown, and is not resent.")

    _heading("3. The server dies after it reads the call. Delivered: unknown, so the call is not resent")
    prompt("Pay for both.")
    _expect(editor.facts.get("trunkline/failure", {}).get("delivered"), "unknown")

    _heading("4. The server comes back with a new tool, which arrives as a roster delta")
    while "trunkline/roster" not in editor.facts:
        editor.receive()
    _expect(editor.facts["trunkline/roster"]["added"], ["shop__list_charges"])
    prompt("Did it go through?")

    _heading("5. The model repeats the call that is in doubt. You are asked first")
    prompt("Try paying again.")
    doubt = editor.facts["trunkline/failure"]["callId"]
    _expect(editor.facts.get("trunkline/repeats", {}).get("callId"), doubt)

    _heading("6. You settle the doubt. The call's card changes, and its next repeat gets your finding")
    _run(["settle", doubt, "--ran", "--note", "The shop lists the charge."], env)
    while "trunkline/finding" not in editor.facts:
        editor.receive()
    _expect(editor.facts["trunkline/finding"], {"ran": True, "by": "user"})
    prompt("Try paying again.")

    _heading("What the server really ran, from its own ledger")
    ledger = (folder / server.LEDGER).read_text().splitlines()
    say("ledger", "\n".join(ledger))
    _expect(ledger, ["order tea", *(["order milk"] if resent else []), "charge $7"])
    click.echo("\nNothing was lost, and nothing ran twice.")


def _run(arguments: list[str], env: dict[str, str]) -> None:
    say("terminal", f"$ trunkline {shlex.join(arguments)}")
    done = subprocess.run([*_TRUNKLINE, *arguments], env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise GatewayFailed(done.stderr)
    say("", done.stdout)


def _heading(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _expect(seen: object, expected: object) -> None:
    if seen != expected:
        raise GatewayFailed(f"expected {expected}, and saw {seen}")
