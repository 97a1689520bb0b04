"""A call as the page shows it. JSON goes as text, since a browser would round its large integers."""

import json

from trunkline.events.failure import REFUSALS
from trunkline.events.record import Json
from trunkline.store.ledger import Recorded
from trunkline.text import one_line
from trunkline.wire import codec

_NOT_KEPT = "(too large to keep)"


def summary(call: Recorded) -> Json:
    arguments = call.entry.arguments
    line = {key: it for key, it in call.to_wire().items() if key not in ("arguments", "result")}
    return line | {
        "place": call.place,
        "standing": call.standing,
        "preview": _NOT_KEPT if arguments is None else one_line(codec.to_text(arguments), 300),
    }


def details(call: Recorded) -> Json:
    """`parts` are texts by their titles."""
    arguments, ending = call.entry.arguments, call.ending
    parts = {"Arguments": _NOT_KEPT if arguments is None else indented(arguments)}
    explanation = None
    if ending and ending.failure:
        explanation = ending.failure.explain()
    elif ending and ending.status == "refused":
        explanation = REFUSALS.get(ending.gate.settlement) if ending.gate else None
    elif ending:
        answer = ending.result if ending.error is None else ending.error
        if text := _text_in(answer or {}):
            parts["Text"] = text
        parts["Result" if ending.error is None else "Error"] = (
            _NOT_KEPT if answer is None else indented(answer)
        )
    return {"explanation": explanation, "parts": parts}


def indented(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _text_in(result: Json) -> str:
    content = result.get("content")
    blocks = content if isinstance(content, list) else []
    return "\n".join(str(it["text"]) for it in blocks if isinstance(it, dict) and "text" in it)
