"""The events that a person should hear of, in words that any front can show."""

import json

from trunkline.events import union as ev
from trunkline.text import clip

_QUOTED_CHARS = 2000


def as_notice(event: ev.Event) -> ev.Notice | None:
    match event:
        case ev.Notice():
            return event
        case ev.ToolRosterDelta():
            return _info(event, f"The tools changed. {event.delta.explain()}")
        case ev.ToolFinding():
            return _info(event, describe_finding(event))
        case ev.ServerStatus(state="failed"):
            return ev.Notice(level="warning", code=event.type, text=event.explain())
        case ev.TextRetracted(parent_tool_call_id=None):
            return _info(event, "The model's answer broke off. The text above is void, and it starts again.")
        case ev.Status(phase="rate_limited" | "retrying" | "reconnecting"):
            wait = "" if event.retry_in_ms is None else f" in {event.retry_in_ms / 1000:g} s"
            return _info(event, f"The model call failed ({event.detail or event.phase}). Trying again{wait}.")
        case ev.Compacted():
            return _info(event, "The conversation was compacted.")
        case ev.CompactionOutcome(outcome="failed"):
            return ev.Notice(level="warning", code=event.type, text=f"Compaction failed: {event.reason}")
        case ev.Goal():
            return _info(event, describe_goal(event))
        case ev.HumanInput(delivery="blocked"):
            said = f": {event.text}" if event.text else "."
            return ev.Notice(
                level="warning", code="steer_dropped", text=f"The model did not get your message{said}"
            )
        case ev.TaskNotification(notification={"text": str(text)}):
            return _info(event, text)
    return None


def describe_finding(finding: ev.ToolFinding) -> str:
    """On one line. The note and the result are quoted, so that neither can pass for the gateway's words."""
    quoted = {"The user's note": finding.note, "Its result": finding.output_text()}
    said = [
        f"{label}: {json.dumps(clip(text, _QUOTED_CHARS), ensure_ascii=False)}"
        for label, text in quoted.items()
        if text
    ]
    return " ".join([finding.explain(), *said])


def describe_goal(goal: ev.Goal | None) -> str:
    if goal is None:
        return "There is no goal."
    match goal.state:
        case "cleared":
            return "The goal is met or cleared."
        case "paused":
            named = f" ({goal.text})" if goal.text else ""
            return (
                f"The goal{named} still stands, but starts no more turns. Set it again to go on, or clear it."
            )
        case "blocked" | "exhausted":
            return f"Work on the goal has stopped: {goal.reason or goal.state}"
    left = "" if goal.remaining is None else f" ({goal.remaining} more turns at most)"
    return f"Working on the goal{left}" + (f": {goal.text}" if goal.text else ".")


def _info(event: ev.Event, text: str) -> ev.Notice:
    return ev.Notice(level="info", code=event.type, text=text)
