"""Rewrites the references of Gemini CLI and opencode in the spelling that `Variables` expands."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from trunkline.config.errors import ConfigError
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.tables import Table
from trunkline.config.syntax import read_text

_GEMINIS = re.compile(r"\$(?:(\w+)|\{(\w+)\})", re.ASCII)
_OPENCODES = re.compile(r"(?<!\$)\{(env|file):([^}]+)\}")


def in_our_spelling(host: Host | None, entry: Table, folder: Path) -> Table:
    """Raises ConfigError."""
    if host is known.GEMINI:
        return {key: _rewrite(value, _GEMINIS, _geminis(key)) for key, value in entry.items()}
    if host is known.OPENCODE:
        return {
            key: _rewrite(it, _OPENCODES, lambda found: _opencodes(found, folder))
            for key, it in entry.items()
        }
    return entry


def _rewrite(
    value: Any, pattern: re.Pattern[str], replace: Callable[[re.Match[str]], str], depth: int = 3
) -> Any:
    match value:
        case str():
            return pattern.sub(replace, value)
        case list() if depth:
            return [_rewrite(it, pattern, replace, depth - 1) for it in value]
        case dict() if depth:
            return {key: _rewrite(it, pattern, replace, depth - 1) for key, it in value.items()}
    return value


def _geminis(key: str) -> Callable[[re.Match[str]], str]:
    """An unset variable is empty in `env` and `headers`, and elsewhere stays as it is written."""

    def replace(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        return f"${{{name}:-}}" if name in os.environ or key in ("env", "headers") else found[0]

    return replace


def _opencodes(found: re.Match[str], folder: Path) -> str:
    if found[1] == "env":
        return f"${{env:{found[2]}:-}}"
    try:
        return read_text(folder / os.path.expanduser(found[2])).strip()
    except (OSError, ValueError):
        raise ConfigError(
            f"the file in {found[0]!r} cannot be read. Create it, or correct the path."
        ) from None
