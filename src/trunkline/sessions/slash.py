"""The gateway's own slash commands, and the answers to those that need no engine."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

from trunkline.events import union as ev
from trunkline.events.parts import Diff, Location, SlashCommand
from trunkline.hub.hub import Hub
from trunkline.markdown import code, escaped
from trunkline.sessions.ids import new_id
from trunkline.sessions.notices import describe_goal
from trunkline.store.ledger import Query, Recorded
from trunkline.text import one_line
from trunkline.wire import codec

_MOST_CALLS = 50
_CHANGES = "/changes"
REPORTS = (
    SlashCommand(name="tools", description="List the MCP servers and their tools"),
    SlashCommand(name="calls", description="List this session's MCP calls, and how each ended"),
    SlashCommand(name="changes", description="Show the edits that the engine made in this session"),
)
_FOR_THE_ENGINE = (
    SlashCommand(name="compact", description="Summarise the conversation to free context"),
    SlashCommand(
        name="goal", description="Work turn after turn until a goal is met", hint="the goal, or: clear"
    ),
)
NEEDS = {"compact": "compact", "goal": "set_goal"}
"""The capability that an engine must have for each."""


def offered(capabilities: Collection[str]) -> list[SlashCommand]:
    return [*(it for it in _FOR_THE_ENGINE if NEEDS[it.name] in capabilities), *REPORTS]


def split(text: str) -> tuple[str | None, str]:
    """The command's name, if the text begins with one, and what follows it."""
    match = re.match(r"\s*/([A-Za-z][\w-]*)(?:\s+|$)", text)
    return (match[1].lower(), text[match.end() :].strip()) if match else (None, text)


def report(
    name: str | None,
    rest: str,
    hub: Hub,
    history: Callable[[], Iterable[ev.Event]],
    cwd: Path,
    goal: ev.Goal | None,
) -> list[ev.Event] | None:
    """The answer to a command that needs no engine, if this is one. Raises StoreError."""
    match name, rest:
        case "tools", _:
            return _tools(hub)
        case "calls", _:
            return _calls(hub)
        case "changes", _:
            return _changes(history(), cwd)
        case "goal", "":
            return _say(escaped(describe_goal(goal)))
    return None


def _tools(hub: Hub) -> list[ev.Event]:
    lines = []
    for name, report in hub.reports.items():
        state = "" if report.state == "ready" else f": {escaped(report.explain())}"
        lines += ["", f"**{escaped(name)}**{state}", ""]
        for route in (route for route in hub.roster.usable.values() if route.member.name == name):
            description = escaped(one_line(route.definition.get("description") or "", 100))
            lines.append(f"- {code(route.name)} {description}".rstrip())
    return _say("\n".join(lines).strip() or "No MCP servers are set up.")


def _calls(hub: Hub) -> list[ev.Event]:
    latest = list(islice(hub.books.ledger.calls(Query(session=hub.books.session)), _MOST_CALLS + 1))
    lines = [_call_line(call) for call in reversed(latest[:_MOST_CALLS])]
    if len(latest) > _MOST_CALLS:
        lines.insert(
            0, f"The last {_MOST_CALLS}. `trunkline calls --session {hub.books.session}` has them all.\n"
        )
    return _say("\n".join(lines) or "This session has made no MCP calls.")


def _changes(history: Iterable[ev.Event], cwd: Path) -> list[ev.Event]:
    by_file: dict[str, list[Diff]] = {}
    for diff in _edits(history):
        by_file.setdefault(diff.path, []).append(diff)
    count = "no files" if not by_file else "one file" if len(by_file) == 1 else f"{len(by_file)} files"
    events = _say(f"The engine has edited {count}. What commands and MCP tools changed is not tracked.")
    for path, diffs in by_file.items():
        card = ev.ToolStart(tool_call_id=new_id("changes"), tool_name=_CHANGES, kind="edit", diffs=diffs)
        card.label = os.path.relpath(path, cwd) if Path(path).is_relative_to(cwd) else path
        card.locations = [Location(path=path)]
        events += [card, ev.ToolEnd(tool_call_id=card.tool_call_id, tool_name=_CHANGES, is_error=False)]
    return events


def _say(text: str) -> list[ev.Event]:
    return [ev.TextDelta(delta=text)]


def _edits(history: Iterable[ev.Event]) -> Iterator[Diff]:
    proposed: dict[str, list[Diff]] = {}
    for event in history:
        if isinstance(event, ev.ToolStart) and event.diffs and event.tool_name != _CHANGES:
            proposed[event.tool_call_id] = event.diffs
        elif isinstance(event, ev.ToolEnd) and not event.is_error:
            yield from event.diffs or proposed.get(event.tool_call_id) or ()


def _call_line(call: Recorded) -> str:
    arguments = "" if not call.entry.arguments else f" {one_line(codec.to_text(call.entry.arguments), 80)}"
    fate = f"**{call.fate()}**" if call.ending and call.ending.failure else call.fate()
    return f"- {code(call.entry.name + arguments)}: {fate}"
