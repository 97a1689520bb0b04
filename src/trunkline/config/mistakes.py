"""Puts a mistake into one line that a person can act on."""

import difflib
import logging
from collections.abc import Collection, Iterable

from pydantic import BaseModel

log = logging.getLogger(__name__)


def keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def warn_of_typos(where: str, keys: Iterable[str], known: Collection[str]) -> None:
    """Unknown keys are allowed, since a file may serve other programs too. Near misses are worth a word."""
    by_lower_case = {key.lower(): key for key in known}
    for key in keys:
        if key not in known and (meant := difflib.get_close_matches(key.lower(), by_lower_case, 1, 0.8)):
            log.warning("%s: the key %r is ignored. Did you mean %r?", where, key, by_lower_case[meant[0]])
