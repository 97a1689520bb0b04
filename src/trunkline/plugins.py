"""Finds the adapters by their entry points: ours and a third party's alike."""

from functools import cache
from importlib.metadata import EntryPoints, distributions
from typing import Any, Literal

_Group = Literal["fronts", "engines", "tools"]


def names(group: _Group) -> set[str]:
    return _installed(group).names


def load(group: _Group, name: str) -> Any:
    return _installed(group)[name].load()


@cache
def _installed(group: _Group) -> EntryPoints:
    return _everything_installed().select(group=f"trunkline.{group}")


@cache
def _everything_installed() -> EntryPoints:
    """Asked by group, it would read every package's metadata again for each."""
    return EntryPoints(it for package in distributions() for it in package.entry_points)
