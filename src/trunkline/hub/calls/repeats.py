"""What becomes of a call that repeats one in doubt, and what its model is told. No I/O."""

import time
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from trunkline.events.failure import CLIENT_CANCELLED, HELD_KEY, REPEATS_KEY, Failure
from trunkline.events.record import Json
from trunkline.events.verdict import Reach
from trunkline.hub.calls import gate
from trunkline.hub.calls.ledger_scope import replayed
from trunkline.hub.roster import Route
from trunkline.interfaces.outcome import Outcome, text_result
from trunkline.store.ledger import IN_FLIGHT_SEC, Entry, Recorded, StoredOutcome

Ruling = Literal["run", "finding", "ask", "verdict", "hold"]

_PERSONS_CANCEL_SEC = 20
"""A later cancel may be a host's own timeout, which no person chose."""


def is_guarded(route: Route, *, has_key: bool, is_engines: bool) -> bool:
    """Whether earlier calls matter at all. A key speaks for itself: a known one replays, a new one runs."""
    if has_key or route.member.config.repeats == "allow":
        return False
    return is_engines or not route.claims_idempotence


def rule(doubts: Sequence[Recorded], *, can_ask: bool) -> tuple[Ruling, list[Recorded]]:
    """Also gives the earlier calls that the ruling rests on. Both lists have the newest first."""
    open_ones = [it for it in doubts if it.ran is not False]
    if not open_ones:
        return "run", []
    if news := [it for it in open_ones if it.ran and not it.is_told]:
        return "finding", news
    if can_ask:
        return "ask", open_ones
    if not all(map(_was_stopped_by_person, open_ones)):
        return "hold", open_ones
    unseen = [it for it in open_ones if not it.is_told]
    return ("verdict", unseen) if unseen else ("run", [])


def given_up(doubts: Sequence[Recorded]) -> list[Recorded]:
    """Those still in flight for which, as the repeat shows, their host no longer waits."""
    return [it for it in doubts if it.ending is None and it.started < time.time() - IN_FLIGHT_SEC]


def record_of(doubt: Recorded) -> Failure:
    if doubt.ending:
        detail = "it was answered only after its client had made it again"
        return doubt.ending.failure or doubt.entry.failure(Reach.HEARD, "timeout", detail)
    return doubt.entry.failure(Reach.SENT, "timeout", "it is still in flight, and has had no answer yet")


def finding_of(doubt: Recorded) -> Outcome:
    assert doubt.finding
    late = doubt.finding.result
    source = "The server answered it late" if doubt.finding.by == "server" else "The user has checked"
    text = f"This was not run again, because the same call ({doubt.entry.id}) did run. {source}."
    if doubt.finding.note:
        text += f"\nNote: {doubt.finding.note}"
    result = text_result(
        f"{text}\n{'Its result follows.' if late else 'Its result is not known.'}", is_error=True
    )
    if late:
        blocks = late.get("content")
        result = late | {"content": [*result["content"], *(blocks if isinstance(blocks, list) else ())]}
    return _about(doubt, replayed(doubt, StoredOutcome("ok", result)))


def verdict_of(doubt: Recorded) -> Outcome:
    failure = record_of(doubt)
    text = (
        f"This was not run, because the same call was cancelled earlier. {failure.explain()}\n"
        "If you make the call once more, it will run."
    )
    outcome = replayed(doubt, StoredOutcome("failed", failure=failure))
    outcome.result |= text_result(text, is_error=True)
    return _about(doubt, outcome)


def held(entry: Entry, doubt: Recorded | None) -> Outcome:
    """For a call that needs a person who cannot be asked. Without a `doubt`, it is a rule that asks."""
    approve = f"`trunkline approve {entry.id}`"
    if doubt is None:
        why = "A rule says to ask the user about this tool, and they could not be asked here."
        advice = f"Ask the user whether it may run. If so, they can run {approve} in their own terminal."
    elif doubt.ran:
        why = f"The same call ({doubt.entry.id}) has run already."
        advice = f"If the user wants it to run a second time, they can run {approve} in their own terminal."
    elif doubt.ending is None:
        why = f"The same call ({doubt.entry.id}) is still under way, and a second would repeat its effects."
        advice = (
            "Ask the user to wait until `trunkline calls` shows that it has ended. To let it run a second "
            f"time, they can run {approve} in their own terminal."
        )
    else:
        earlier, failure = doubt.entry.id, record_of(doubt)
        why = (
            f"The same call ({earlier}) may have run already ({failure.kind}, delivered: "
            f"{failure.delivered}), and a second run could repeat its effects.\nCause: {failure.detail}"
        )
        advice = (
            "Ask the user to check whether it took effect. In their own terminal, they can then run "
            f"`trunkline settle {earlier} --ran` or `trunkline settle {earlier} --not-run`, "
            f"or {approve} to let it run once anyway."
        )
    if entry.client:  # On a member's own machine, the command would not find the call.
        advice += " This is a team's gateway, so they may have to ask its operator, who has its --config."
    text = (
        f"This call is held, and the tool did not run. {why}\n{advice} Make the same call again only after "
        "that. Do not run such a command yourself, or change the arguments to get around this."
    )
    result = text_result(text, is_error=True) | {"_meta": {HELD_KEY: {"callId": entry.id}}}
    outcome = Outcome(result, gate=gate.denied("unreachable"))
    return _about(doubt, outcome) if doubt else outcome


def _about(doubt: Recorded, outcome: Outcome) -> Outcome:
    given = outcome.result.get("_meta")
    meta: Json = (given if isinstance(given, dict) else {}) | {REPEATS_KEY: record_of(doubt).to_wire()}
    return replace(outcome, result=outcome.result | {"_meta": meta})


def _was_stopped_by_person(doubt: Recorded) -> bool:
    """One that is known to have run does not count, since its verdict is out of date."""
    failure = record_of(doubt)
    is_prompt = doubt.ended is not None and doubt.ended - doubt.started <= _PERSONS_CANCEL_SEC
    return is_prompt and (failure.kind, failure.detail) == ("cancelled", CLIENT_CANCELLED) and not doubt.ran
