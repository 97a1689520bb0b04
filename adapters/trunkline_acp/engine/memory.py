"""The agent's ids for a session, as they are stored. No I/O.

A refusal to resume may pass, or come from the wrong agent. So the id stays, and the conversation that is
begun in its place is stored beside it.
"""

from typing import TypedDict, cast

from trunkline.events.record import Json

_MOST_LATER = 7


class StoredMemory(TypedDict, total=False):
    """Stored sessions depend on these keys. Earlier releases wrote only some of them."""

    sessionId: str
    """The agent's first conversation."""
    wasPrompted: bool
    laterSessionIds: list[str]
    lastPrompted: str
    forkOf: str
    """The conversation to branch off from, until that is done."""


class EngineMemory:
    def __init__(self, stored: Json) -> None:
        self._stored = cast(StoredMemory, stored)  # Changed in place, since the session saves it.

    @property
    def ids(self) -> list[str]:
        """Oldest first, which is the order in which to try them."""
        first = [self._stored["sessionId"]] if "sessionId" in self._stored else []
        return [*first, *self._stored.get("laterSessionIds", ())]

    @property
    def last_prompted(self) -> str | None:
        first = self._stored.get("sessionId") if self._stored.get("wasPrompted") else None
        return self._stored.get("lastPrompted", first)

    @property
    def fork_of(self) -> str | None:
        return self._stored.get("forkOf")

    def for_fork(self) -> Json:
        """Before its first prompt, there is nothing to branch off from."""
        return {"forkOf": self.last_prompted} if self.last_prompted else {}

    def forked(self, agents_id: str) -> None:
        del self._stored["forkOf"]
        self.prompted(agents_id)

    def begun(self, agents_id: str) -> None:
        """Until its first prompt there is nothing to lose, and many agents have stored nothing."""
        # An id that is stored without the mark may have been killed in its first run.
        if not self._stored.get("wasPrompted", "sessionId" in self._stored):
            self._stored |= {"sessionId": agents_id, "wasPrompted": False}

    def prompted(self, agents_id: str) -> bool:
        """Whether that changed anything."""
        if agents_id == self.last_prompted:
            return False
        self.begun(agents_id)
        if agents_id not in self.ids:
            self._stored["laterSessionIds"] = [*self._stored.get("laterSessionIds", ()), agents_id][
                -_MOST_LATER:
            ]
        self._stored |= {"wasPrompted": True, "lastPrompted": agents_id}
        return True
