"""Law 2 between runs: what an engine says then is shown, but never as part of a run."""

from trunkline.events import union as ev

_MOST_HELD_CHARS = 16_000


class Strays:
    def __init__(self, engine: str) -> None:
        self._engine = engine
        self._text = ""

    def admit(self, event: ev.Event) -> list[ev.Event]:
        match event:
            case ev.TextDelta():
                self._text += event.delta
                return self.release() if len(self._text) > _MOST_HELD_CHARS else []
            case ev.TextEnd():
                self._text = self._text or event.content
                return self.release()
            case _ if event.type in ev.RUN_EVENT_TYPES or isinstance(event, ev.Done):
                return [ev.EngineEvent(engine=self._engine, name=event.type, data=event.to_wire())]
        event.run_id = None  # One that an engine relays may name a run of its own.
        return [event]

    def release(self) -> list[ev.Event]:
        text, self._text = self._text, ""
        return [ev.Notice(level="info", code="between_runs", text=text)] if text else []
