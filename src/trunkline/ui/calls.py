"""Calls as the page shows them. JSON goes as text, since a browser would round large numbers."""

import json
from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from trunkline.events.failure import REFUSALS
from trunkline.events.record import Json
from trunkline.store.decisions import repeated_id
from trunkline.store.ledger import Held, Ledger, Query, Recorded
from trunkline.text import one_line
from trunkline.wire import codec

_NOT_KEPT = "(too large to keep)"
_MOST_TEXTS_UNFOLDED = 10


def summary(call: Recorded, held: Held | None = None) -> Json:
    arguments = call.entry.arguments
    wire = (held or call).to_wire()
    return {key: it for key, it in wire.items() if key not in ("arguments", "result")} | {
        "place": call.place,
        "standing": call.standing,
        "preview": _NOT_KEPT if arguments is None else one_line(codec.to_text(arguments), 300),
        "finding": finding_summary(call),
        "hold": held and ("approved" if held.approved_until else "waiting"),
    }


def finding_summary(call: Recorded) -> Json | None:
    return replace(call.finding, result=None).to_wire() if call.finding else None


def details(ledger: Ledger, call: Recorded) -> Json:
    """`parts` are texts by their titles."""
    arguments, ending = call.entry.arguments, call.ending
    parts = {"Arguments": _NOT_KEPT} if arguments is None else readable("Arguments", arguments)
    explanation = None
    if ending and ending.failure:
        explanation = ending.failure.explain()
    elif ending and ending.is_held:
        explanation = _why_held(ledger, repeated_id(call))
    elif ending and ending.status == "refused":
        explanation = REFUSALS.get(ending.gate.settlement) if ending.gate else None
    elif ending and ending.error is not None:
        parts |= readable("Error", ending.error)
    elif ending:
        parts |= _result_parts("Text", "Result", ending.result)
    return {
        "explanation": explanation,
        "parts": parts | late_parts(call),
        "repeats": repeated_id(call),
    }


def _why_held(ledger: Ledger, repeated: str | None) -> str:
    if repeated is None:
        return "A rule says to ask you about this call, and its host could not ask."
    earlier = next(ledger.calls(Query(call_id=repeated)), None)
    if earlier and earlier.ran is False:
        return "The same call was in doubt, and you have since found that it did not run."
    fate = "has run already" if earlier and earlier.ran else "may have run already"
    return f"The same call {fate}. Running it again could repeat its effects."


def late_parts(call: Recorded) -> dict[str, str]:
    if call.finding is None or call.finding.by != "server":
        return {}
    return _result_parts("Late text", "Late result", call.finding.result)


def readable(title: str, value: object) -> dict[str, str]:
    """As JSON, and then each text of several lines in it, which JSON would put on one."""
    return {title: indented(value), **dict(islice(_texts_of_lines(title, value), _MOST_TEXTS_UNFOLDED))}


def indented(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _texts_of_lines(path: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts_of_lines(f"{path} > {key}", item)
    elif isinstance(value, str) and "\n" in value.strip():
        yield path, value


def _result_parts(text_title: str, title: str, result: Json | None) -> dict[str, str]:
    if result is None:
        return {title: _NOT_KEPT}
    blocks = content if isinstance(content := result.get("content"), list) else []
    text = "\n".join(str(it["text"]) for it in blocks if isinstance(it, dict) and "text" in it)
    return ({text_title: text} if text else {}) | {title: indented(result)}
