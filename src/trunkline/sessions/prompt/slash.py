"""The gateway's own slash commands, and the answers to those that need no engine."""

from collections.abc import Collection
from itertools import islice

from trunkline.events import union as ev
from trunkline.events.notices import describe_goal
from trunkline.events.parts import ENGINE, SlashCommand
from trunkline.events.prompt_text import REPORT_COMMANDS
from trunkline.hub.hub import Hub
from trunkline.markdown import code, escaped
from trunkline.store.ledger import Query, Recorded
from trunkline.text import one_line
from trunkline.wire import codec

_MOST_CALLS = 50
_FOR_THE_ENGINE = (
    SlashCommand(name="compact", description="Summarise the conversation to free context"),
    SlashCommand(
        name="goal", description="Work turn after turn until a goal is met", hint="the goal, or: clear"
    ),
)
ENGINE_COMMAND = SlashCommand(
    name=ENGINE, description="Go on with this thread on another engine", hint="name"
)
NEEDS = {"compact": "compact", "goal": "set_goal"}
"""The capability that an engine must have for each."""


def offered(capabilities: Collection[str]) -> list[SlashCommand]:
    return [
        *(it for it in _FOR_THE_ENGINE if NEEDS[it.name] in capabilities),
        *REPORT_COMMANDS,
        ENGINE_COMMAND,
    ]


def report(name: str | None, rest: str, hub: Hub, goal: ev.Goal | None) -> list[ev.Event] | None:
    """The answer to a command that needs no engine, if this is one. Raises StoreError."""
    match name, rest:
        case "tools", _:
            return _tools(hub)
        case "calls", _:
            return _calls(hub)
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
    latest = list(
        islice(hub.ledger_scope.ledger.calls(Query(session=hub.ledger_scope.session)), _MOST_CALLS + 1)
    )
    lines = [_call_line(call) for call in reversed(latest[:_MOST_CALLS])]
    if len(latest) > _MOST_CALLS:
        lines.insert(
            0,
            f"The last {_MOST_CALLS}. `trunkline calls --session {hub.ledger_scope.session}` has them all.\n",
        )
    return _say("\n".join(lines) or "This session has made no MCP calls.")


def _say(text: str) -> list[ev.Event]:
    return [ev.TextDelta(delta=text)]


def _call_line(call: Recorded) -> str:
    arguments = "" if not call.entry.arguments else f" {one_line(codec.to_text(call.entry.arguments), 80)}"
    fate = f"**{call.fate()}**" if call.ending and call.ending.failure else call.fate()
    return f"- {code(call.entry.name + arguments)}: {fate}"
