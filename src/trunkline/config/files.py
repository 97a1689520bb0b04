"""Merges a config file into those before it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from trunkline.config.clients import read_client
from trunkline.config.entries import (
    BudgetEntry,
    EngineConfig,
    LimitsEntry,
    ResultsEntry,
    RetentionEntry,
    Rule,
    Settings,
)
from trunkline.config.hosts import HOST_KEYS, belongs_to_host, server_entries
from trunkline.config.mistakes import keys_of, warn_of_typos
from trunkline.config.model import Config, ConfigError, DisclosurePolicy
from trunkline.config.secrets import secrets_in_urls, secrets_written_in
from trunkline.config.servers import read_server, starts_gateway_on
from trunkline.config.syntax import read_document
from trunkline.config.variables import Variables
from trunkline.events.record import describe

log = logging.getLogger(__name__)

_LOOK_ALIKES = ("instructions", "model_instructions_file")  # Codex's own.


class ConfigFile(Settings):
    # Entries are validated one by one, so that a broken one does not take the others down.
    servers: Annotated[dict[str, Any] | None, Field(alias="mcpServers")] = None
    engine: str | None = None
    engines: dict[str, Any] = {}
    clients: dict[str, Any] = {}
    store: str | None = None
    rules: list[Rule] = []
    max_name_length: Annotated[int, Field(ge=16, le=128)] | None = None
    limits: LimitsEntry | None = None
    retention: RetentionEntry | None = None
    disclosure: DisclosurePolicy | None = None
    results: ResultsEntry | bool | None = None
    budget: BudgetEntry | None = None
    instructions_file: str | None = None


def merge_file(config: Config, path: Path) -> None:
    document = read_document(path)
    file = _validate(path, document)
    entries = list(server_entries(path, document))
    if not entries and not file.model_fields_set and belongs_to_host(path, document):
        log.warning("%s: no servers were found in it.", path)
    config.secrets += secrets_written_in([*(entry for _, entry, _ in entries), *file.engines.values()])
    for name, entry, variables in entries:
        server = read_server(entry, variables, f"{path}: server {name!r}")
        if server is None or starts_gateway_on(server, path):
            config.servers.pop(name, None)
        else:
            config.servers[name] = server
    for name, entry in file.engines.items():
        config.engines[name] = _read_engine(entry, f"{path}: engine {name!r}")
    _merge_team(config, file, path)
    config.engine = file.engine or config.engine
    config.rules_by_file.append(file.rules)
    config.max_name_length = file.max_name_length or config.max_name_length

    def given(key: str) -> dict[str, Any]:
        if not isinstance(section := getattr(file, key), Settings):
            return {}
        warn_of_typos(f"{path}: {key}", document[key], keys_of(type(section)))
        return section.model_dump(exclude_none=True)

    config.limits = replace(config.limits, **given("limits"))
    config.retention = replace(config.retention, **given("retention"))
    context = given("budget") | given("results")
    context |= {
        "result_chars": context.pop("max_chars", None),
        "cuts_results": None if file.results is None else bool(file.results),
        "disclosure": file.disclosure,
        "instructions_file": file.instructions_file,
    }
    config.context = replace(config.context, **{key: it for key, it in context.items() if it is not None})


def _merge_team(config: Config, file: ConfigFile, path: Path) -> None:
    for name, entry in file.clients.items():
        client = config.clients[name] = read_client(name, entry, f"{path}: client {name!r}")
        config.secrets += filter(None, [client.token])
        for other in config.clients.values():
            if other is not client and other.token_digest == client.token_digest:
                raise ConfigError(f"{path}: the clients {other.name!r} and {name!r} have the same token.")
    if file.store:
        try:
            config.store = url = Variables().expand(file.store)
        except ConfigError as error:
            raise ConfigError(f"{path}: store: {error}") from None
        config.secrets += secrets_in_urls([url])
        if not url.startswith(("postgresql://", "postgres://")):
            raise ConfigError(f'{path}: "store" must begin with postgresql://. Leave it out for SQLite.')


def _validate(path: Path, document: dict[str, Any]) -> ConfigFile:
    warn_of_typos(str(path), document.keys() - {*HOST_KEYS, *_LOOK_ALIKES}, keys_of(ConfigFile))
    try:
        return ConfigFile.model_validate(document)
    except ValidationError as error:
        misfits = {str(item["loc"][0]) for item in error.errors()}
        is_bad_rule = "rules" in misfits and _resembles_rule(document["rules"])
        if is_bad_rule or "mcpServers" in misfits or not belongs_to_host(path, document):
            raise ConfigError(f"{path}: {describe(error)}. Correct that value.") from None
        log.warning("%s: left to the host, as not in Trunkline's form: %s.", path, describe(error))
    return ConfigFile.model_validate({key: value for key, value in document.items() if key not in misfits})


def _resembles_rule(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_resembles_rule, value))
    return isinstance(value, dict) and any(key.lower() in Rule.model_fields for key in value)


def _read_engine(entry: Any, where: str) -> EngineConfig | ConfigError:
    if not isinstance(entry, dict):
        return ConfigError(f'{where} must be an object, such as {{"command": "…"}}.')
    warn_of_typos(where, entry, keys_of(EngineConfig))
    try:
        launch = {key: entry[key] for key in ("command", "args", "env") if key in entry}
        return EngineConfig.model_validate(entry | Variables().expand(launch))
    except ConfigError as error:
        return ConfigError(f"{where}: {error}")
    except ValidationError as error:
        return ConfigError(f"{where}: {describe(error)}. Correct that value.")
