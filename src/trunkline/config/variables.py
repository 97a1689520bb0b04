"""Expands `${NAME}` and `${NAME:-default}` in config values."""

import os
import re
from typing import Any

_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class UnsetVariable(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(f"the variable {name} is not set. Set it, or give a default as ${{{name}:-value}}")


def expand(value: Any) -> Any:
    match value:
        case str():
            return _REFERENCE.sub(_look_up, value)
        case list():
            return [expand(item) for item in value]
        case dict():
            return {key: expand(item) for key, item in value.items()}
    return value


def _look_up(reference: re.Match[str]) -> str:
    name, default = reference.groups()
    value = os.environ.get(name)
    if default is not None:
        return value or default
    if value is None:
        raise UnsetVariable(name)
    return value
