"""The ledger as one hub uses it: whose calls these are, and their stored outcomes."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from trunkline.hub.calls.admission import Admission
from trunkline.interfaces.outcome import Outcome, failed, text_result
from trunkline.store.ledger import Ledger, Recorded, StoredOutcome
from trunkline.wire.codec import timestamp


class LedgerScope(Struct, dict=True):
    ledger: Ledger
    session: str | None = None
    client: str | None = None
    admission: Admission | None = None
    project: Path | None = None
    on_finding: Callable[[], None] | None = None
    origin: str = ""
    """A wrap's. It ends its keys and its scope, since any host may give the same name to another server."""
    forked_from: str | None = None
    """The first session of a family of forks. They share a past, and so can repeat each other's calls."""

    @cached_property
    def repeat_scope(self) -> str:
        """Calls can repeat each other if they have this in common."""
        if self.session:
            return f"session:{self.forked_from or self.session}"
        if self.client:
            return f"client:{self.client}"
        return f"project:{self.project and self.project.resolve()}{self.origin}"


def recalled(stored: StoredOutcome) -> Outcome:
    result = stored.result
    if result is None and stored.failure:
        result = failed(stored.failure).result
    elif result is None:
        fate = "succeeded" if stored.status == "ok" else "reported an error"
        text = f"The call ran and {fate}, but its result was too large to keep. It was not run again."
        if stored.status == "input_required":
            text = "The call began and asked for input, but its question was too large to keep."
        result = text_result(text, is_error=stored.status != "ok")
    return Outcome(
        result, stored.failure.kind if stored.failure else None, stored.failure, stored.gate, stored.error
    )


def replayed(first: Recorded, stored: StoredOutcome) -> Outcome:
    again = recalled(stored)
    again.replay = {
        "callId": first.entry.id,
        "startedAt": timestamp(first.started),
        "redacted": stored.is_redacted,
    }
    return again
