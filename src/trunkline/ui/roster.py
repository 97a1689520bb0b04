"""A change of tools, as the page shows it."""

from trunkline.events.record import Json
from trunkline.store.definitions import HeldTool
from trunkline.store.roster_changes import RosterChange
from trunkline.store.store import Store
from trunkline.ui.calls import indented
from trunkline.ui.diffs import held_lines, lines_between
from trunkline.wire.codec import timestamp


def roster_change(store: Store, change: RosterChange) -> Json:
    session = store.sessions.find(change.source.removeprefix("hub:"))
    return {
        "place": change.place,
        "gateway": change.gateway,
        "sessionId": session and session.id,
        "at": timestamp(change.moment),
        "counts": change.counts,
        "tools": [{"name": it["name"], "change": it["change"], "diff": _diff(it)} for it in change.tools],
    }


def held_tool(held: HeldTool) -> Json:
    return {
        "server": held.server,
        "name": held.tool,
        "digest": held.digest,
        "client": held.client,
        "change": held.change,
        "at": timestamp(held.seen),
        "diff": held_lines(held.before, held.after),
    }


def _diff(tool: Json) -> list[Json]:
    before, after = ("" if (it := tool.get(side)) is None else indented(it) for side in ("before", "after"))
    return lines_between(before, after, None)
