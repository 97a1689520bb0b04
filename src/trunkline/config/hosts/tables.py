"""Looks into a host's settings, where any key may be missing or of another type."""

import re
from collections.abc import Iterable
from typing import Any

Table = dict[str, Any]


def table(parent: Any, *keys: str) -> Table:
    for key in keys:
        parent = parent.get(key) if isinstance(parent, dict) else None
    return parent if isinstance(parent, dict) else {}


def items(parent: Table, key: str, kind: type = str) -> list[Any]:
    """One item without its brackets counts too."""
    found = parent.get(key)
    return [item for item in (found if isinstance(found, list) else [found]) if isinstance(item, kind)]


def without_nulls(written: Table) -> Table:
    return {key: value for key, value in written.items() if value is not None}


def letters(word: str) -> str:
    """The same for each way to join its parts."""
    return re.sub(r"[-_\s]", "", word.lower())


def merged(tables: Iterable[Table]) -> Table:
    """Key by key at every depth, later ones winning."""
    result: Table = {}
    for each in tables:
        for key, value in each.items():
            are_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged([result[key], value]) if are_tables else value
    return result
