"""Gives tools names that any model API takes: legal, distinct, short enough and the same on every start."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from trunkline.wire import codec

ToolKey = tuple[str, str]
"""A server's name, and that server's own name for a tool."""

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_TAG_LENGTH = 8


class Naming(Struct, frozen=True):
    max_length: int
    reserved: tuple[str, ...]
    after_prefix: int | None = None
    """The length that is left by the prefix which the engine puts before each name."""


def wanted_name(prefix: str, tool: str) -> str:
    return f"{prefix}__{tool}" if prefix else tool


def legal_name(name: str) -> str:
    return _ILLEGAL.sub("_", name)


def assign_names(wanted: Mapping[ToolKey, str], limit: int, reserved: Iterable[str]) -> dict[ToolKey, str]:
    """A name that is too long or already taken ends in a tag made from the tool's key."""
    taken = set(reserved)
    names = {}
    # Names that need no change go first, so that none loses its place to a look-alike.
    for key in sorted(wanted, key=lambda key: (bool(_ILLEGAL.search(wanted[key])), key)):
        name = legal = legal_name(wanted[key])
        attempt = 0
        while len(name) > limit or name in taken:
            tag = hashlib.sha256(codec.encode([*key, attempt])).hexdigest()[:_TAG_LENGTH]
            name = f"{legal[: limit - _TAG_LENGTH - 1]}_{tag}"
            attempt += 1
        taken.add(name)
        names[key] = name
    return names
