"""Finds the id or the name of a message that is too large, too deep or too broken to parse."""

import json
import re
from typing import Any

# Only members that touch the outer braces are read, so an "id" inside the payload cannot mislead.
_MEMBER = rb'\s*"(\w+)"\s*:\s*("[^"\\\x00-\x1f\x80-\xff]*"|0|-?[1-9]\d*)\s*'
_LEADING = re.compile(rb"\s*\{((?:%s,)*)" % _MEMBER)
_TRAILING = re.compile(rb"((?:,%s)+)\}\s*$" % _MEMBER)


def outer_members(head: bytes, tail: bytes) -> dict[str, Any]:
    """The short top-level members at the two edges of a message."""
    runs = [match[1] for match in (_LEADING.match(head), _TRAILING.search(tail)) if match]
    return {key.decode(): json.loads(value) for run in runs for key, value in re.findall(_MEMBER, run)}
