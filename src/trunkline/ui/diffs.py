"""A roster change as a diff of each tool's definition."""

import difflib
from itertools import islice

from trunkline.events.record import Json
from trunkline.store.database import timestamp
from trunkline.store.roster_changes import RosterChange
from trunkline.ui.calls import indented


def of_change(change: RosterChange) -> Json:
    tools = [
        {
            "name": it["name"],
            "change": it["change"],
            "diff": _of_definitions(it.get("before"), it.get("after")),
        }
        for it in change.tools
    ]
    at = timestamp(change.moment)
    return {"place": change.place, "source": change.source, "at": at, "counts": change.counts, "tools": tools}


def unified(old: str, new: str) -> str:
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm="")
    return "\n".join(islice(lines, 2, None))  # Less the files' names.


def _of_definitions(before: Json | None, after: Json | None) -> str:
    return unified(*("" if it is None else indented(it) for it in (before, after)))
