"""What a prompt's text can begin with: a slash command, or the gateway's note to the model. No I/O.

An engine stores a prompt with its note, so whoever reads that engine's history takes the note off again.
"""

import re

from trunkline.events import union as ev
from trunkline.events.parts import SlashCommand

REPORT_COMMANDS = (
    SlashCommand(name="tools", description="List the MCP servers and their tools"),
    SlashCommand(name="calls", description="List this session's MCP calls, and how each ended"),
    SlashCommand(name="changes", description="Show the edits that the engine made in this session"),
    SlashCommand(name="undo", description="Take back the last run's changes to the project's files"),
    SlashCommand(name="redo", description="Restore the changes that /undo took back"),
)
"""The commands that a gateway answers without its engine."""

_NOTE = re.compile(r"\A<gateway-note>\n.*?\n</gateway-note>\n\n", re.DOTALL)


def split_command(text: str) -> tuple[str | None, str]:
    """The command's name, if the text begins with one, and what follows it."""
    match = re.match(r"\s*/([A-Za-z][\w-]*)(?:\s+|$)", text)
    return (match[1].lower(), text[match.end() :].strip()) if match else (None, text)


def prefixed(prompt: str, notes: list[ev.SteeringInjected]) -> str:
    body = "\n\n".join(note.preview for note in notes)
    return f"<gateway-note>\n{body}\n</gateway-note>\n\n{prompt}" if notes else prompt


def unprefixed(prompt: str) -> str:
    return _NOTE.sub("", prompt)
