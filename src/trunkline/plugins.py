"""Finds the adapters by their entry points: ours and a third party's alike.

It reads each package's `entry_points.txt` itself. `importlib.metadata` would bring in the standard library's
mail and zip packages, which cost a wrap a twentieth of its launch and of its memory.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from typing import Any, Literal, get_args

_Group = Literal["fronts", "engines", "tools"]


def names(group: _Group) -> set[str]:
    return set(_installed()[f"trunkline.{group}"])


def load(group: _Group, name: str) -> Any:
    return resolve_name(_installed()[f"trunkline.{group}"][name])


def module_of(group: _Group, name: str) -> str:
    """Where it is defined, found without importing it. Empty if it is not installed."""
    return _installed()[f"trunkline.{group}"].get(name, "").partition(":")[0]


@cache
def _installed() -> dict[str, dict[str, str]]:
    return entry_points(sys.path)


def entry_points(search_path: list[str]) -> dict[str, dict[str, str]]:
    """Each of our groups, with the `module:attribute` of each name. As with imports, the first one wins."""
    groups: dict[str, dict[str, str]] = {f"trunkline.{it}": {} for it in get_args(_Group)}
    for text in _declarations(search_path):
        group = None
        for line in map(str.strip, text.splitlines()):
            name, is_entry, target = line.partition("=")
            if line.startswith("["):
                group = groups.get(line.strip("[]"))
            elif group is not None and is_entry and not line.startswith(("#", ";")):
                group.setdefault(name.strip(), target.partition("[")[0].replace(" ", ""))  # Less its extras.
    return groups


def _declarations(search_path: list[str]) -> Iterator[str]:
    for folder in search_path:
        try:
            packages = [it for it in os.listdir(folder or ".") if it.endswith((".dist-info", ".egg-info"))]
        except OSError:
            continue
        for package in packages:
            with suppress(OSError), open(os.path.join(folder, package, "entry_points.txt"), "rb") as file:
                yield file.read().decode(errors="replace")
