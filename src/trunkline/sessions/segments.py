"""Law 5: text is shown once, however many times the engine repeats it."""

from trunkline.events import union as ev


class Segments:
    """The open text of one run, by the call whose subagent speaks (None for the engine's own model)."""

    def __init__(self) -> None:
        self._open: dict[str | None, list[str]] = {}
        self._last_shown = ""

    def extend(self, delta: ev.TextDelta) -> None:
        self._open.setdefault(delta.parent_tool_call_id, []).append(delta.delta)

    def retract(self, speaker: str | None) -> bool:
        return self._open.pop(speaker, None) is not None

    def close(self, speaker: str | None, whole: str = "") -> list[ev.Event]:
        """End a segment. Of the engine's `whole` text, only what was not streamed is sent."""
        content = "".join(self._open.pop(speaker, ()))
        events: list[ev.Event] = []
        if not content and whole == self._last_shown:
            return events
        if len(whole) > len(content) and whole.startswith(content):
            events.append(ev.TextDelta(delta=whole[len(content) :], parent_tool_call_id=speaker))
            content = whole
        if content:
            events.append(ev.TextEnd(content=content, parent_tool_call_id=speaker))
            if speaker is None:
                self._last_shown = content
        return events

    def close_all(self, answer: str | None) -> list[ev.Event]:
        """End every segment, then show the run's answer unless it has just been shown."""
        events = [event for speaker in list(self._open) for event in self.close(speaker)]
        if answer and answer.strip() not in ("", self._last_shown.strip()):
            events += self.close(None, answer)
        return events
