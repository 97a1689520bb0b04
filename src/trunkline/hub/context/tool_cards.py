"""The answers of `search_tools` and `describe_tools`. No I/O."""

from collections.abc import Iterable, Mapping
from itertools import islice

from trunkline.events.record import Json
from trunkline.hub.roster import Route
from trunkline.text import one_line
from trunkline.wire import codec

_SUMMARY_CHARS = 240
_MOST_NAMES = 50
_NAME_CHARS = 130


def card(route: Route, *, is_bounded: bool) -> Json:
    definition = route.definition
    required = definition["inputSchema"].get("required")
    names = [it for it in required if isinstance(it, str)] if isinstance(required, list) else []
    return {
        "tool": route.name,
        "summary": one_line(
            str(definition.get("description") or definition.get("title") or ""), _SUMMARY_CHARS
        ),
        "risk": _risk(route),
        "required": _short(names),
        "result_class": "bounded_evidence" if is_bounded else "full",
    }


def found(cards: list[Json], catalogue: int, max_items: int | None, max_chars: int | None) -> Json:
    """Cards are left out from the end until all fits, but never the first."""
    policy = {key: it for key, it in (("max_items", max_items), ("max_chars", max_chars)) if it}

    def answer(kept: list[Json]) -> Json:
        counts = {"catalog_items": catalogue, "returned_items": len(kept), "chars": _size(kept)}
        return {"cards": kept, "receipt": counts | {"result_policy": policy}}

    # An answer for the whole list has the longest receipt.
    room = max_chars and max_chars - _size(answer(cards)["receipt"]) - _size({"cards": [], "receipt": 0})
    used = 0
    kept = [it for it in cards if (used := used + _size(it) + 1) <= room] if room is not None else cards
    return answer(kept or cards[:1])


def described(wanted: list[str], schemas: Mapping[str, Json], catalogue: int, max_chars: int | None) -> Json:
    """`schemas` has those of the wanted tools that exist."""
    missing = _short([name for name in wanted if name not in schemas])
    while max_chars and len(missing) > 1 and _size(missing) > max_chars // 4:
        missing.pop()
    advice = 'Ask for the deferred tools again, fewer at a time, or add "detail": "full".'
    receipt: Json = {"catalog_items": catalogue, "requested_tools": len(wanted), "missing_tools": missing}
    receipt |= {"hydrated_tools": len(schemas), "schema_chars": max_chars, "deferred_tools": list(schemas)}
    room = max_chars and max_chars - _size({"tools": [], "receipt": receipt, "advice": advice})
    kept: dict[str, Json] = {}
    used = 0
    for name, schema in schemas.items():
        size = _size(schema) + 1
        if room is None or used + size <= room:
            kept[name], used = schema, used + size
    left_out = [name for name in schemas if name not in kept]
    tools = list(kept.values())
    receipt |= {"hydrated_tools": len(kept), "schema_chars": _size(tools), "deferred_tools": left_out}
    return {"tools": tools, "receipt": receipt} | ({"advice": advice} if left_out else {})


def _risk(route: Route) -> str:
    """By MCP's defaults, a tool that writes is destructive unless it says otherwise."""
    hints = route.definition.get("annotations") or {}
    if route.hints("readOnlyHint"):
        return "read"
    if hints.get("destructiveHint") is False:
        return "write"
    return (
        "destructive" if route.hints("destructiveHint") or hints.get("readOnlyHint") is False else "unknown"
    )


def _short(names: Iterable[str]) -> list[str]:
    return [name[:_NAME_CHARS] for name in islice(names, _MOST_NAMES)]


def _size(value: object) -> int:
    return len(codec.to_text(value))
