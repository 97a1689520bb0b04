"""Parses a config file, and merges it into those before it."""

import difflib
import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import Field, ValidationError

from trunkline.config.entries import (
    BrokenServer,
    EngineConfig,
    LimitsEntry,
    Rule,
    ServerConfig,
    Settings,
)
from trunkline.config.mistakes import describe
from trunkline.config.model import Config, ConfigError
from trunkline.config.variables import UnsetVariable, expand

log = logging.getLogger(__name__)

_LAUNCH_KEYS = {"command", "args", "cwd", "env", "url"}
_Entry = TypeVar("_Entry", ServerConfig, EngineConfig)


class _File(Settings):
    # Entries are validated one by one, so that a broken one does not take the others down.
    servers: Annotated[dict[str, Any], Field(alias="mcpServers")] = {}
    engines: dict[str, Any] = {}
    rules: list[Rule] = []
    max_name_length: Annotated[int, Field(ge=16, le=128)] | None = None
    limits: LimitsEntry | None = None


def merge_file(config: Config, path: Path) -> None:
    document = _parse(path)
    try:
        file = _File.model_validate(document)
    except ValidationError as error:
        raise ConfigError(f"{path}: {describe(error)}. Correct that value.") from None
    _warn_of_typos(str(path), document, _File)

    for name, entry in file.servers.items():
        server = _read_entry(ServerConfig, entry, f"{path}: server {name!r}")
        config.servers[name] = BrokenServer(str(server)) if isinstance(server, ConfigError) else server
    for name, entry in file.engines.items():
        config.engines[name] = _read_entry(EngineConfig, entry, f"{path}: engine {name!r}")
    config.rules_by_file.append(file.rules)
    config.max_name_length = file.max_name_length or config.max_name_length
    if file.limits:
        _warn_of_typos(f"{path}: limits", document["limits"], LimitsEntry)
        config.limits = replace(config.limits, **file.limits.model_dump(exclude_none=True))


def _parse(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        document = _parse_toml(data) if path.suffix.lower() == ".toml" else _parse_json(data)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Check the path given to --config.") from None
    except SyntaxError as error:
        place = f"line {error.lineno}, column {error.offset}"
        raise ConfigError(f"{path}, {place}: {error.msg}. Correct the syntax there.") from None
    except UnicodeError as error:
        raise ConfigError(f"{path}: {error}. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path}: {error}. Correct the syntax there.") from None
    if not isinstance(document, dict):
        raise ConfigError(f'{path}: the top level must be an object, such as {{"mcpServers": {{}}}}.')
    return document


def _parse_json(data: bytes) -> Any:
    from jsonyx import allow, loads

    return loads(data, allow=allow.COMMENTS | allow.TRAILING_COMMA)


def _parse_toml(data: bytes) -> Any:
    import tomllib

    return tomllib.loads(data.decode("utf-8-sig"))


def _read_entry(model: type[_Entry], entry: Any, where: str) -> _Entry | ConfigError:
    if not isinstance(entry, dict):
        return ConfigError(f'{where} must be an object, such as {{"command": "…"}}.')
    _warn_of_typos(where, entry, model)
    try:
        return model.model_validate(
            {key: expand(value) if key in _LAUNCH_KEYS else value for key, value in entry.items()}
        )
    except UnsetVariable as error:
        return ConfigError(f"{where}: {error}.")
    except ValidationError as error:
        return ConfigError(f"{where}: {describe(error)}. Correct that value.")


def _warn_of_typos(where: str, keys: Iterable[str], model: type[Settings]) -> None:
    """Unknown keys are allowed, since a file may serve other programs too. Near misses are worth a word."""
    known = [field.alias or name for name, field in model.model_fields.items()]
    for key in keys:
        if key not in known and (meant := difflib.get_close_matches(key, known, n=1, cutoff=0.8)):
            log.warning("%s: the key %r is ignored. Did you mean %r?", where, key, meant[0])
