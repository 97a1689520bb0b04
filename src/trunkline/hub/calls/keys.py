"""What a call gets when another holds its idempotency key: a wait, and then that call's outcome."""

import asyncio
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

from trunkline.events.failure import REFUSALS
from trunkline.hub.calls.ledger_scope import replayed
from trunkline.hub.calls.record import CallRecord
from trunkline.hub.calls.steps import CallListener, Resume, Steps
from trunkline.hub.roster import Route
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.heartbeat import Heartbeat
from trunkline.interfaces.outcome import Outcome, invalid
from trunkline.store.ledger import Entry, OnBegun, Precedents, Recorded

Ask = Callable[[Entry, OnBegun], None]

_FIRST_POLL_SEC = 0.01
_LONGEST_POLL_SEC = 0.25
_WAIT_WITHOUT_ROUTE_SEC = 300
_OTHER_CALL = "This idempotency key was used for a call with another tool or other arguments. Use a new key."


def await_holder(
    holder: Recorded | Precedents | StoreError | None,
    ask: Ask,
    record: CallRecord,
    route: Route | None,
    listener: CallListener,
    is_denied: Callable[[], bool],
) -> Steps[Outcome | Precedents | StoreError | None]:
    """Ask again until no other call holds the key. An outcome means that this call is not to run."""
    entry, admission = record.entry, record.ledger_scope.admission
    patience = route.member.config.max_call_sec if route else _WAIT_WITHOUT_ROUTE_SEC
    pause, waited = _FIRST_POLL_SEC, 0.0
    with (
        admission.waiting(entry.client, entry.key) if admission else nullcontext() as no_room,
        Heartbeat(listener, "Waiting for the call that holds this idempotency key"),
    ):
        while isinstance(holder, Recorded):
            first = holder.entry
            if not record.identity.matches(first):
                return invalid(_OTHER_CALL)
            if entry.is_next_round and entry.digest != first.digest:
                entry.digest = first.digest  # A key passes to a round only under its own digest.
            elif holder.ending and is_denied():
                detail = f"the outcome of the call {first.id} with this key is withheld. {REFUSALS['rule']}"
                return record.turned_away("cancelled", detail)  # A refusal would say that it did not run.
            elif holder.ending:
                return replayed(holder, holder.ending)
            elif no_room:
                return record.turned_away(*no_room)
            elif waited >= patience:
                return record.turned_away("timeout", f"the call {first.id} with this key is still running")
            else:  # It may be in another process, so there is nothing to await.
                yield partial(_sleep, pause)
                pause, waited = min(pause * 2, _LONGEST_POLL_SEC), waited + pause
            holder = yield partial(ask, entry)
    return holder


def _sleep(seconds: float, resume: Resume) -> None:
    asyncio.get_running_loop().call_later(seconds, resume, None)
