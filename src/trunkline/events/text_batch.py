"""The text deltas that one read of an engine brought, as one event.

Making an event and taking it through the session costs several times more than parsing its line. The laws
and the journal need only the joined text, so to them a batch is one more delta. Readers get its fragments.
"""

from pydantic import Field

from trunkline.events import union as ev


class TextBatch(ev.TextDelta):
    fragments: list[str] = Field(exclude=True)


def fragments_of(delta: ev.TextDelta) -> list[str]:
    return delta.fragments if isinstance(delta, TextBatch) else [delta.delta]


def parted(event: ev.Event) -> list[ev.Event]:
    """The events as the engine sent them."""
    if type(event) is not TextBatch:
        return [event]
    run_id, message_id, acp = event.run_id, event.message_id, event.acp
    return [ev.TextDelta(delta=it, run_id=run_id, message_id=message_id, acp=acp) for it in event.fragments]
