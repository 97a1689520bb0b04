"""The named clients of an HTTP gateway."""

import hashlib
import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PositiveInt, ValidationError

from trunkline.config.entries import Rule, Settings
from trunkline.config.model import ConfigError
from trunkline.config.variables import Variables
from trunkline.events.record import describe

_NAME = re.compile(r"[\w.@-]{1,100}")


class ClientEntry(Settings):
    # A misspelt key must not give a client more than its author meant.
    model_config = ConfigDict(extra="forbid")

    token: str | None = None
    token_sha256: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")] | None = None
    rules: list[Rule] = []
    calls_per_minute: PositiveInt | None = None


@dataclass(frozen=True)
class NamedClient:
    name: str
    token: str | None
    token_digest: str
    rules: list[Rule]
    calls_per_minute: int | None


def read_client(name: str, written: Any, where: str) -> NamedClient:
    """A mistake is fatal, since it decides who gets in."""
    try:
        if not _NAME.fullmatch(name):
            raise ConfigError("its name may have only letters, digits and _ . @ -")
        entry = ClientEntry.model_validate(written)
        token = Variables().expand(entry.token or "").strip() or None
        if (token is None) == (entry.token_sha256 is None):
            raise ConfigError('give it either "token", such as "${ITS_TOKEN}", or "token_sha256".')
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    except ValidationError as error:
        raise ConfigError(f"{where}: {describe(error)}. Correct that value.") from None
    digest = (entry.token_sha256 or hashlib.sha256(str(token).encode(errors="replace")).hexdigest()).lower()
    return NamedClient(name, token, digest, entry.rules, entry.calls_per_minute)
