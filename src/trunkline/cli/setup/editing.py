"""Merges our entry into a host's file. What the user added to that entry, such as a key in `env`, stays."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jsonyx

from trunkline.cli.setup import jsonc, toml
from trunkline.cli.setup.saving import replace_file
from trunkline.config.model import ConfigError
from trunkline.config.syntax import read_document, read_text
from trunkline.events.record import Json

_BOM = "\ufeff"
_ENCODINGS = (
    "utf-8",
    "utf-32-le",
    "utf-32-be",
    "utf-16-le",
    "utf-16-be",
)  # UTF-32's mark begins as UTF-16's.


def is_toml(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


def with_value(path: Path, text: str, keys: Sequence[str], value: Any) -> str:
    """`text` is in the syntax of the file at `path`."""
    return (toml.set_value if is_toml(path) else jsonc.set_value)(text, keys, value)


def write_entry(path: Path, keys: Sequence[str], entry: Json) -> str:
    """Says what it did. Raises ConfigError, with the file as it was."""
    try:
        before = path.read_bytes() if path.exists() else None
        text, document = ("", {}) if before is None else (read_text(path), read_document(path))
        wanted = copy.deepcopy(document)
        changes = list(_merge(wanted, jsonc.nested(keys, entry), path))
        if not changes:
            return f"{path} has this entry already."
        for place, value in changes:
            text = with_value(path, text, place, value)
        backup = replace_file(path, before, _encode(text, before or b""), lambda it: _reads_as(it, wanted))
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Name another file with --file.") from None
    return f"Updated {path}. Its last version is in {backup}." if backup else f"Created {path}."


def _merge(
    table: Json, changes: Json, path: Path, outer: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Changes `table`, and yields each value that it sets, with the keys that lead to it."""
    for key, value in changes.items():
        place, present = (*outer, key), table.get(key)
        if isinstance(value, dict) and isinstance(present, dict):
            yield from _merge(present, value, path, place)
        elif isinstance(value, dict) and present:
            raise ConfigError(f"{path}: {'.'.join(place)} is not a table of settings. Correct or remove it.")
        elif present != value:
            table[key] = value
            yield place, value


def _encode(text: str, like: bytes) -> bytes:
    for encoding in _ENCODINGS:
        if like.startswith(_BOM.encode(encoding)):
            return (_BOM + text).encode(encoding)
    return text.encode(jsonyx.detect_encoding(like))


def _reads_as(path: Path, wanted: Json) -> bool:
    try:
        return read_document(path) == wanted
    except ConfigError:
        return False
