"""Decides what to check."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path

from trunkline.app import Options
from trunkline.cli.doctor import host_entries
from trunkline.cli.doctor.engines import check_engine
from trunkline.cli.doctor.finding import Check, Finding, from_message, settled
from trunkline.cli.doctor.servers import check_server
from trunkline.cli.doctor.stores import check_shared_store, check_store
from trunkline.cli.setup.hosts import HOSTS, Host
from trunkline.config.files import merge_file
from trunkline.config.folders import users_files
from trunkline.config.model import Config, ConfigError
from trunkline.config.secrets import secrets_in
from trunkline.sessions.line_engine import flag_value
from trunkline.store.redaction import REDACTOR


def plan(host: Host | None, file: Path | None, options: Options, timeout: float) -> list[Check]:
    checks = [] if host else list(_other_hosts())
    if host:
        finding, options = _take_up_entry(host, file or host.default_file(), options)
        checks.append(settled("host", host.name, finding))
    config = Config(engine="")  # To tell an engine that a file names from the default.
    paths = [*filter(os.path.exists, users_files()), *options.config_files]
    files = [(str(path), _read(config, path)) for path in paths]
    REDACTOR.add(config.secrets)
    checks += [
        settled("config", *it) for it in files or [("", Finding("ok", "no files, and none is needed"))]
    ]
    if any(finding.status == "failed" for _, finding in files):
        checks.append(settled("engine", "", Finding("skipped", "not checked until the config is right")))
    else:
        checks += _engines(config, options, timeout, is_needed=bool(host and host.front == "acp"))
    for name, entry in sorted(config.servers.items()):
        checks.append(Check("server", name, partial(check_server, name, entry, config.limits, timeout)))
    if not config.servers:
        checks.append(
            settled("server", "", Finding("skipped", "none is configured. Name a file with --config"))
        )
    checks.append(Check("store", "", check_store))
    if config.store:
        checks.append(Check("store", "postgres", partial(check_shared_store, config)))
    return checks


def _other_hosts() -> Iterator[Check]:
    for host in HOSTS:
        with suppress(ConfigError):  # A file that cannot be read may have nothing to do with us.
            if entry := host_entries.read_entry(host, host.default_file()):
                hint = f"set up. `trunkline doctor {host.name}` checks its engine and servers"
                yield settled("host", host.name, host_entries.judge_entry(host, entry, hint))


def _take_up_entry(host: Host, path: Path, options: Options) -> tuple[Finding, Options]:
    """From here on, this process has the entry's variables. Flags that the user typed win over its own."""
    try:
        if (entry := host_entries.read_entry(host, path)) is None:
            return Finding(
                "failed", f"{path} has no entry for Trunkline", host_entries.rewrite(host)
            ), options
        env = host_entries.environment_of(entry)
        REDACTOR.add(secrets_in(env))
        os.environ.update(env)
    except (ConfigError, ValueError) as mistake:
        return from_message(mistake), options
    if not options.names_engine:
        engine, command = (flag_value(entry.args, it) for it in ("--engine", "--engine-command"))
        options = replace(options, engine=engine, engine_command=command)
    values = (flag_value(entry.args[place : place + 2], "--config") for place in range(len(entry.args)))
    files = dict.fromkeys([*(Path(it) for it in values if it), *options.config_files])
    return host_entries.judge_entry(host, entry, str(path)), replace(options, config_files=(*files,))


def _read(config: Config, path: Path) -> Finding:
    try:
        with _logged_by("trunkline.config") as records:
            merge_file(config, path)
    except ConfigError as mistake:
        return from_message(str(mistake).removeprefix(str(path)).lstrip(":, "))
    if warnings := [record.getMessage().removeprefix(f"{path}: ") for record in records]:
        return Finding("warning", "\n".join(warnings))
    return Finding("ok", "read")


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
    return checks or [settled("engine", "", Finding("skipped", "none is named, and MCP alone needs none"))]
