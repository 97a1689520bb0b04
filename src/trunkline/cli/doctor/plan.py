"""Decides what to check, and checks the config files and the stores."""

import logging
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

import anyio
from msgspec.structs import replace

from trunkline.app import Options
from trunkline.cli.doctor.diagnosis import Check, Diagnosis, from_message, known_check
from trunkline.cli.doctor.engines import check_engine
from trunkline.cli.doctor.hosts import Survey, adopt_host, check_all_hosts
from trunkline.cli.doctor.rules import RulesCheck
from trunkline.cli.doctor.servers import check_server
from trunkline.config.entries import ServerConfig
from trunkline.config.errors import ConfigError
from trunkline.config.files import merge_file
from trunkline.config.folders import state_folder, users_files
from trunkline.config.hosts.host import Host
from trunkline.config.model import Config
from trunkline.config.servers.wrapped_entry import settings_for
from trunkline.hub.holds import accept_command
from trunkline.interfaces.errors import StoreError
from trunkline.redaction import REDACTOR
from trunkline.store.ledger import Query
from trunkline.store.sqlite.database import Database
from trunkline.store.store import Store


def checks_for(host: Host | None, file: Path | None, options: Options, timeout: float) -> list[Check]:
    survey = adopt_host(host, file, options) if host else None
    checks, options = (survey.checks, survey.options) if survey else ([*check_all_hosts()], options)
    config = Config(engine="")  # To tell an engine that a file names from the default.
    paths = [*filter(os.path.exists, users_files()), *options.config_files]
    files = [(str(path), _read(config, path)) for path in paths]
    REDACTOR.add(config.secrets)
    holding = {name for name in config.servers if _holds_changes(name, config)}
    if survey:
        checks += survey.twins(config)
        _keep_what_is_started(config, survey)
    checks += [
        known_check("config", *it) for it in files or [("", Diagnosis("ok", "no files, and none is needed"))]
    ]
    is_agent = bool(survey and survey.entrys_file and survey.host.front == "acp")
    if any(diagnosis.status == "failed" for _, diagnosis in files):
        checks.append(
            known_check("engine", "", Diagnosis("skipped", "not checked until the config is right"))
        )
    else:
        checks += _engines(config, options, timeout, is_needed=is_agent)
    rules = RulesCheck(config)
    for name, entry in sorted(config.servers.items()):
        check = partial(check_server, name, entry, config.limits, timeout, is_teams=config.names_clients)
        checks.append(Check("server", name, partial(rules.note_tools, name, check)))
    if not config.servers:
        checks.append(
            known_check("server", "", Diagnosis("skipped", "none is configured. Name a file with --config"))
        )
    if rules.count:
        checks.append(Check("rules", "", rules.run))
    checks.append(Check("store", "", _check_store))
    if config.store:
        checks.append(Check("store", "postgres", partial(_check_shared_store, config)))
    if holding:
        checks.append(Check("store", "held tools", partial(_check_held_tools, config, holding)))
    return checks


def _holds_changes(name: str, config: Config) -> bool:
    return isinstance(entry := settings_for(name, config), ServerConfig) and entry.hold_changes


async def _check_held_tools(config: Config, servers: set[str]) -> Diagnosis:
    try:
        with closing(Store(state_folder(), config.retention, config.store)) as store:
            counts = Counter(it.server for it in await store.definitions.held() if it.server in servers)
    except (ConfigError, StoreError):  # The store's own check has the cause.
        return Diagnosis("failed", "servers with hold_changes get no tools without the store", "Mend that.")
    if not counts:
        return Diagnosis("ok", "no gateway has seen a change that is not accepted")
    cause = ", ".join(f"{count} of {server}" for server, count in counts.items())
    commands = " and ".join(f"`{accept_command(it)}`" for it in counts)
    return Diagnosis("warning", f"new or changed tools are held: {cause}", f"Run {commands}.")


def _keep_what_is_started(config: Config, survey: Survey) -> None:
    """By the host, or from a file that the user named."""
    if not survey.entrys_file:
        named = survey.options.config_files
        config.servers = {
            name: it for name, it in config.servers.items() if config.origins[name].path in named
        }
    if not survey.entrys_file or survey.host.front == "mcp":
        config.engine, config.engines = "", {}
    for name, server in survey.wraps.items():
        is_beside_merged = name in config.servers and survey.host.front == "mcp"
        config.servers[f"{name} (wrapped)" if is_beside_merged else name] = server


def _read(config: Config, path: Path) -> Diagnosis:
    try:
        with _logged_by("trunkline.config") as records:
            merge_file(config, path)
    except ConfigError as mistake:
        return from_message(str(mistake).removeprefix(str(path)).lstrip(":, "))
    if warnings := [record.getMessage().removeprefix(f"{path}: ") for record in records]:
        return Diagnosis("warning", "\n".join(warnings))
    return Diagnosis("ok", "read")


@contextmanager
def _logged_by(name: str) -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger(name), BufferingHandler(capacity=10**6)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _engines(config: Config, options: Options, timeout: float, *, is_needed: bool) -> list[Check]:
    default = config.engine or Config().engine
    if options.names_engine:
        names = [options.engine or default]
    else:
        names = sorted({*config.engines, *([default] if config.engine or is_needed else [])})
    checks = [
        Check("engine", it, partial(check_engine, replace(options, engine=it), timeout)) for it in names
    ]
    return checks or [
        known_check("engine", "", Diagnosis("skipped", "none is named, and MCP alone needs none"))
    ]


async def _check_store() -> Diagnosis:
    """In a thread, since a large or locked store would hold up the other checks."""
    return await anyio.to_thread.run_sync(_try_store)


def _try_store() -> Diagnosis:
    database = Database(state_folder() / "store")
    try:
        if database.read("PRAGMA quick_check(1)") != [("ok",)]:
            raise database.damaged()
        with database.transaction():  # Only a write shows that it can be written.
            database.write(f"PRAGMA user_version = {database.read('PRAGMA user_version')[0][0]}")
    except StoreError as error:
        return from_message(error, "Move its folder aside to start afresh.")
    finally:
        database.close()
    return Diagnosis("ok", str(database.path))


async def _check_shared_store(config: Config) -> Diagnosis:
    return await anyio.to_thread.run_sync(_try_shared_store, config)


def _try_shared_store(config: Config) -> Diagnosis:
    try:
        with closing(Store(state_folder(), config.retention, config.store)) as store:
            next(store.ledger.calls(Query()), None)
    except ConfigError as mistake:
        return from_message(mistake)
    except StoreError as error:
        return from_message(error, 'Check the URL under "store", and that the database is up.')
    return Diagnosis("ok", "the ledger can be read and written")
