"""What an agent's call, or its request to the editor, would do. No I/O."""

import os
import re
import shlex
from collections.abc import Iterator

from trunkline.events.record import Json
from trunkline.interfaces.permissions import Use
from trunkline_acp.engine.wire import CallReport

_PATH_KEY = re.compile(
    r"(file|absolute|notebook|dir|old|new|move|source|destination)?_?paths?|source|destination", re.IGNORECASE
)
_SHELL = re.compile(r"(/usr)?(/bin/)?(ba|da|z)?sh")
_INPUT_LEVELS = 4


def use_of_call(*reports: CallReport, title_is_command: bool = False) -> Use | None:
    """None if it is neither a command, an edit nor a read. The latest report comes first.

    Agents spread a call's paths over its reports, as Codex does the two ends of a move, so all count.
    """
    if any((it.meta or {}).get("is_mcp_tool_call") for it in reports):
        return None
    paths = list(dict.fromkeys(path for it in reports for path in _paths_in(it))) or [""]
    match next((it.kind for it in reports if it.kind), None):
        case "execute":
            named = (_command_in(it.raw_input) or (title_is_command and it.title) for it in reports)
            return Use(command=next((it for it in named if it), ""), engine_asks=True)
        case "edit" | "delete" | "move":
            return Use(edits=paths, engine_asks=True)
        case "read" | "search":
            return Use(reads=paths, engine_asks=True)
    return None


def line_of_terminal(params: Json) -> str:
    """Editors give `command` to a shell as it is, and quote the arguments."""
    match params.get("command"), params.get("args") or []:
        case str(command), list(arguments) if all(isinstance(it, str) for it in arguments):
            return _unwrapped([command, *arguments]) or f"{command} {shlex.join(arguments)}".strip()
    return ""


def with_variables(line: str, variables: object) -> str:
    """A variable can change what a command runs, so it counts as an assignment in the line."""
    if isinstance(variables, list):
        variables = {str(it.get("name")): it.get("value") for it in variables if isinstance(it, dict)}
    if not (line and isinstance(variables, dict)):
        return line
    names = {re.sub(r"\W|^\d|^$", "_", name, flags=re.ASCII): it for name, it in variables.items()}
    return "".join(f"{name}={shlex.quote(str(value))}; " for name, value in names.items()) + line


def _command_in(arguments: object) -> str | None:
    match arguments:
        case {"command": str(line), **rest}:
            return with_variables(line, rest.get("env"))
        case {"command": list(words), **rest} if all(isinstance(it, str) for it in words):
            return with_variables(_unwrapped(words) or shlex.join(words), rest.get("env"))
    return None


def _unwrapped(words: list[str]) -> str | None:
    """The line that an agent hands to its shell."""
    match words:
        case [shell, "-c" | "-lc", line] if _SHELL.fullmatch(shell):
            return line
    return None


def _paths_in(report: CallReport) -> Iterator[str]:
    yield from (it.path for it in report.locations or ())
    for item in report.content or ():
        match item:
            case {"type": "diff", "path": str(path)}:
                yield path
    yield from _named_paths(report.raw_input, _INPUT_LEVELS)


def _named_paths(value: object, levels: int, key: str = "") -> Iterator[str]:
    if isinstance(value, str) and value and _PATH_KEY.fullmatch(key):
        yield value
        if "\0" not in value:
            yield os.path.expanduser(value.strip())  # As some agents read it.
    elif levels and isinstance(value, dict):
        for name, member in value.items():
            yield from _named_paths(member, levels - 1, name)
    elif levels and isinstance(value, list):
        for member in value:
            yield from _named_paths(member, levels - 1, key)
