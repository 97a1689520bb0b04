"""The events that a person should hear of, in words that any front can show."""

from trunkline.events import union as ev


def as_notice(event: ev.Event) -> ev.Notice | None:
    match event:
        case ev.Notice():
            return event
        case ev.ToolRosterDelta():
            return _info(event, f"The tools changed. {event.delta.explain()}")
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
        case ev.TaskNotification(notification={"text": str(text)}):
            return _info(event, text)
    return None


def _info(event: ev.Event, text: str) -> ev.Notice:
    return ev.Notice(level="info", code=event.type, text=text)
