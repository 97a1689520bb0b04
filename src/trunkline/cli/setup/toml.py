"""Sets one value in TOML, and keeps its comments and layout."""

import tomllib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import tomlkit

from trunkline.cli.setup.jsonc import nested


def set_value(text: str, keys: Sequence[str], value: Any) -> str:
    # tomlkit ends the lines that it adds with LF.
    if "\r\n" in text and text.count("\r\n") == text.count("\n"):
        return set_value(text.replace("\r\n", "\n"), keys, value).replace("\n", "\r\n")
    if isinstance(value, dict):  # In the middle, a new table would part the next one from its comment.
        gap = "" if not text else "\n" if text.endswith("\n") else "\n\n"
        with suppress(tomllib.TOMLDecodeError):  # An inline table cannot be added to from outside.
            tomllib.loads(appended := text + gap + tomlkit.dumps(nested(keys, value)))
            return appended
    document = tomlkit.parse(text)
    table: Any = document
    while keys[1:] and keys[0] in table:
        table, keys = table[keys[0]], keys[1:]
    table[keys[0]] = nested(keys[1:], value)
    return tomlkit.dumps(document)
