"""The text deltas that one read of an engine brought, as one event.

Making an event and taking it through the session costs several times more than parsing its line. The laws
and the journal need only the joined text, so to them a burst is one more delta. Readers get its fragments.
"""

from pydantic import Field

from trunkline.events import union as ev


class Burst(ev.TextDelta):
    fragments: list[str] = Field(exclude=True)


def fragments_of(delta: ev.TextDelta) -> list[str]:
    return delta.fragments if isinstance(delta, Burst) else [delta.delta]


def parted(event: ev.Event) -> list[ev.Event]:
    """The events as the engine sent them."""
    if type(event) is not Burst:
        return [event]
    return [ev.TextDelta(delta=fragment, run_id=event.run_id) for fragment in event.fragments]
