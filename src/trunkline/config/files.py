"""Merges a config file, in any host's form, into those before it.

A mistake in a server's or an engine's entry is kept as that entry, so the others work. A mistake in what
decides access (rules, clients) is fatal. In a host's file, other keys that do not fit are left to the host.
"""

import hashlib
import logging
import os
import re
from collections.abc import Iterator
from math import inf
from os.path import expanduser
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field
from msgspec.structs import asdict, replace

from trunkline.config.entries import (
    BudgetEntry,
    ClientEntry,
    EngineConfig,
    HostRule,
    LimitsEntry,
    NamedClient,
    OwnCredentials,
    ResultsEntry,
    RetentionEntry,
    Rule,
    ServerConfig,
    warn_of_typos,
)
from trunkline.config.errors import ConfigError
from trunkline.config.folders import config_folder, users_files, working_folder
from trunkline.config.hosts.known import CLAUDE_DESKTOP, GEMINI, OPENCODE
from trunkline.config.hosts.moved import with_moved
from trunkline.config.hosts.originals import Originals
from trunkline.config.hosts.permissions import HostSettings, Origin, as_rules
from trunkline.config.hosts.recognition import (
    HOST_KEYS,
    belongs_to_host,
    claude_project,
    host_of,
    plugin_servers,
    project_of,
    shared_folder_of,
)
from trunkline.config.hosts.restrictions import approvals
from trunkline.config.hosts.tables import items, table
from trunkline.config.model import Config, DisclosurePolicy
from trunkline.config.oidc import read_group, read_oidc
from trunkline.config.secrets import secrets_in, secrets_in_urls, secrets_written_in
from trunkline.config.servers.reading import env_files_of, read_server, refused, starts_gateway_on
from trunkline.config.syntax import read_document
from trunkline.config.variables import Variables
from trunkline.validation import Invalid, Written

log = logging.getLogger(__name__)

_CLIENT_NAME = re.compile(r"[\w.@-]{1,100}")
_LOOK_ALIKES = ("instructions", "model_instructions_file")  # Codex's own.


def server_entries(path: Path, document: dict[str, Any]) -> Iterator[tuple[str, Any, Variables]]:
    """Each entry as written, with the variables that its host gives it. A later one of the same name wins."""
    host, settings = host_of(path, document), table(document, "mcp")
    inputs = [*items(document, "inputs", dict), *items(settings, "inputs", dict)]
    defaults = {
        str(item.get("id")): str(item["default"]) for item in inputs if item.get("default") is not None
    }
    project, folder = project_of(path), (working_folder() / path).parent
    for entries, host_expands in (
        (plugin_servers(path, document), True),
        (table(document, "mcp_servers"), False),
        (table(document, "context_servers"), False),
        (settings if host is OPENCODE and "servers" not in settings else {}, False),
        (table(settings, "servers"), True),
        (table(document, "mcp.servers"), True),
        (table(document, "servers"), True),
        (table(document, "mcpServers"), host not in (CLAUDE_DESKTOP, GEMINI)),
        (table(claude_project(document, working_folder()), "mcpServers"), True),
    ):
        variables = Variables(project or working_folder(), defaults, host_expands, folder, bool(project))
        for name, entry in entries.items():
            yield name, entry, variables


class ConfigFile(Written, frozen=True):
    # Entries are validated one by one, so that a broken one does not take the others down.
    servers: dict[str, Any] | None = field(default=None, name="mcpServers")
    engine: str | None = None
    engines: dict[str, Any] = {}
    clients: dict[str, Any] = {}
    oidc: dict[str, Any] | None = None
    groups: dict[str, Any] = {}
    store: str | None = None
    audit: str | None = None
    rules: list[Rule] = []
    max_name_length: Annotated[int, Meta(ge=16, le=128)] | None = None
    limits: LimitsEntry | None = None
    retention: RetentionEntry | None = None
    disclosure: DisclosurePolicy | None = None
    results: ResultsEntry | bool | None = None
    budget: BudgetEntry | None = None
    instructions_file: str | None = None


def merge_file(config: Config, path: Path) -> None:
    merge_document(config, path, read_document(path))


def merge_document(config: Config, path: Path, document: dict[str, Any]) -> None:
    document = with_moved(path, document, config.siblings)
    config.originals = config.originals or Originals.of_our_host(config.siblings)
    at_top = plugin_servers(path, document)
    file = _within_its_say(
        path, _validate(path, {key: it for key, it in document.items() if key not in at_top})
    )
    entries = list(server_entries(path, document))
    if not entries and file == ConfigFile() and belongs_to_host(path, document):
        log.warning("%s: no servers were found in it.", path)
    config.secrets += secrets_written_in([*(entry for _, entry, _ in entries), *file.engines.values()])
    _merge_servers(config, path, document, entries)
    for name, entry in file.engines.items():
        config.engines[name] = _read_engine(entry, f"{path}: engine {name!r}")
    _merge_team(config, file, path)
    _merge_sign_in(config, file, path)
    _merge_audit(config, file, path)
    config.engine = file.engine or config.engine
    config.rules_by_file.append(_rules_that_count(path, file.rules))
    config.files.append(working_folder() / path)
    _apply_hosts(config)
    config.max_name_length = file.max_name_length or config.max_name_length

    def given(key: str) -> dict[str, Any]:
        if not isinstance(section := getattr(file, key), Written):
            return {}
        warn_of_typos(f"{path}: {key}", document[key], section.known_keys())
        return {name: it for name, it in asdict(section).items() if it is not None}

    config.limits = replace(config.limits, **given("limits"))
    if retention := given("retention"):
        _merge_retention(config, retention, path, names_store=bool(file.store))
    context = given("budget") | given("results")
    context |= {
        "result_chars": context.pop("max_chars", None),
        "cuts_results": None if file.results is None else bool(file.results),
        "disclosure": file.disclosure,
        "instructions_file": file.instructions_file,
    }
    config.context = replace(config.context, **{key: it for key, it in context.items() if it is not None})


def _within_its_say(path: Path, file: ConfigFile) -> ConfigFile:
    """A stranger's file must not say who gets in, nor where calls and the audit trail are written."""
    found = [key for key in ("clients", "store", "oidc", "groups", "audit") if getattr(file, key)]
    if not (found and shared_folder_of(path)):
        return file
    if found[0] in ("clients", "store"):  # To go on without them would drop a team's tokens or its ledger.
        raise ConfigError(f"{path}: a project's file cannot set {found[0]}. Put that in a file of yours.")
    for key in found:
        log.warning("%s: %s is ignored in a project's file. Put it in a file of yours.", path, key)
    return replace(file, oidc=None, groups={}, audit=None)


def _rules_that_count(path: Path, rules: list[Rule]) -> list[Rule]:
    """A host's project file comes with a repository, and was named for its servers."""
    kept = [it for it in rules if it.tool or it.action != "allow"]
    if len(kept) == len(rules) or shared_folder_of(path) is None:
        return rules
    log.warning(
        "%s: a project's file cannot allow commands, edits or reads. Put those rules in %s.",
        *(path, users_files()[0]),
    )
    return kept


def _merge_servers(
    config: Config, path: Path, document: dict[str, Any], entries: list[tuple[str, Any, Variables]]
) -> None:
    # Our own file may borrow a host's keys, and its values keep their meaning.
    host = host_of(path, document) if path.parent != config_folder() else None
    if host and host.name in config.hosts:
        config.hosts[host.name].add(path, document)
    elif host:
        config.hosts[host.name] = HostSettings(host, path, document, config.siblings)
    claudes_local = table(claude_project(document, working_folder()), "mcpServers")
    for name, entry, variables in entries:
        earlier = config.origins.get(name)
        project = project_of(earlier.path) if host and earlier and earlier.host is host else None
        if host and project and not variables.is_projects and name not in claudes_local:
            # As in its host, a project's entry outranks the user's.
            if not host.merges_by_key:
                continue
            variables = replace(variables, workspace=project, is_projects=True)
        if host and host.merges_by_key and isinstance(entry, dict):
            entry = config.hosts[host.name].entry(name) or entry
        config.origins[name] = Origin(working_folder() / path, host, table(entry))
        config.env_files += env_files_of(table(entry), variables)
        server = read_server(entry, variables, f"{path}: server {name!r}", host)
        if server is None or starts_gateway_on(server, path):
            config.servers.pop(name, None)
        else:
            config.servers[name] = server


def _apply_hosts(config: Config) -> None:
    """After each file, and to all servers so far, so that the order of the files does not matter."""
    rules = [it for it in config.rules_by_file if not (it and isinstance(it[0], HostRule))]
    originals = config.originals
    for name, server in list(config.servers.items()):
        if (origin := config.origins.get(name)) is None:
            continue
        is_off = any(it.is_off(name, origin) for it in config.hosts.values())
        if is_off or (originals and originals.is_off(name, origin)):
            del config.servers[name]
            continue
        try:
            found = [
                each for it in config.hosts.values() for each in it.rules_for(name, origin.entry, origin)
            ]
            found += originals.rules_for(name, origin) if originals else []
        except ConfigError as error:
            config.servers[name] = refused(f"{origin.path}: server {name!r}", str(error))
            continue
        if originals and isinstance(server, ServerConfig):
            server = config.servers[name] = originals.as_started_by_host(name, origin, server)
            config.secrets += secrets_in({it: os.environ.get(it, "") for it in server.env_vars})
        if origin.host is None:
            found.append(as_rules(name, approvals(origin.entry)))
        rules += [[*it] for it in found if it]
    config.rules_by_file = rules


def _merge_retention(config: Config, given: dict[str, Any], path: Path, *, names_store: bool) -> None:
    """Any gateway prunes the whole store, so only the user's own file may make it keep less.

    The file that names a PostgreSQL store speaks for that one.
    """
    old, ignored = config.retention, []
    if "max_age_days" in given:
        given["shared_age_days"] = None
    if path.resolve() not in [it.resolve() for it in users_files()]:
        if given.get("max_age_days", inf) < old.max_age_days:
            days = given.pop("max_age_days")
            given["shared_age_days"] = days if names_store else old.shared_age_days
            ignored += [] if names_store else ["max_age_days"]
        if given.get("max_bytes", inf) < old.max_bytes:
            del given["max_bytes"]
            ignored.append("max_bytes")
    for key in ignored:
        log.warning(
            "%s: retention.%s is ignored, since it would remove your other work too. Set it in %s.",
            *(path, key, users_files()[0]),
        )
    config.retention = replace(old, **given)


def _merge_team(config: Config, file: ConfigFile, path: Path) -> None:
    for name, entry in file.clients.items():
        client = config.clients[name] = read_client(name, entry, f"{path}: client {name!r}")
        config.secrets += filter(None, [client.token])
        config.secrets += [secret for it in client.servers.values() for secret in it.secrets()]
    owners: dict[str, str] = {}
    for name, client in config.clients.items():
        if (other := owners.setdefault(client.token_digest, name)) != name:
            raise ConfigError(f"{path}: the clients {other!r} and {name!r} have the same token.")
    if file.store:
        try:
            config.store = url = Variables().expand(file.store)
        except ConfigError as error:
            raise ConfigError(f"{path}: store: {error}") from None
        config.secrets += secrets_in_urls([url])
        if not url.startswith(("postgresql://", "postgres://")):
            raise ConfigError(f'{path}: "store" must begin with postgresql://. Leave it out for SQLite.')


def _merge_sign_in(config: Config, file: ConfigFile, path: Path) -> None:
    if file.oidc is not None:
        config.oidc = read_oidc(file.oidc, f"{path}: oidc")
    for name, entry in file.groups.items():
        config.groups[name] = read_group(entry, f"{path}: group {name!r}")


def _merge_audit(config: Config, file: ConfigFile, path: Path) -> None:
    if file.audit:
        try:
            config.audit = (working_folder() / path).parent / expanduser(Variables().expand(file.audit))
        except ConfigError as error:
            raise ConfigError(f"{path}: audit: {error}") from None


def read_client(name: str, written: Any, where: str) -> NamedClient:
    """A mistake is fatal, since it decides who gets in."""
    try:
        if not _CLIENT_NAME.fullmatch(name):
            raise ConfigError("its name may have only letters, digits and _ . @ -")
        entry = ClientEntry.parse(written)
        token = Variables().expand(entry.token or "").strip() or None
        servers = {
            server: OwnCredentials(**Variables().expand(asdict(it))) for server, it in entry.servers.items()
        }
        if (token is None) == (entry.token_sha256 is None):
            raise ConfigError('give it either "token", such as "${ITS_TOKEN}", or "token_sha256".')
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None
    except Invalid as error:
        raise ConfigError(f"{where}: {error}. Correct that value.") from None
    digest = (entry.token_sha256 or hashlib.sha256(str(token).encode(errors="replace")).hexdigest()).lower()
    return NamedClient(name, token, digest, entry.rules, entry.calls_per_minute, servers)


def _validate(path: Path, document: dict[str, Any]) -> ConfigFile:
    warn_of_typos(str(path), document.keys() - {*HOST_KEYS, *_LOOK_ALIKES}, ConfigFile.known_keys())
    try:
        return ConfigFile.parse(document)
    except Invalid as error:
        misfits = error.keys
        is_bad_rule = "rules" in misfits and _resembles_rule(document["rules"])
        if is_bad_rule or "mcpServers" in misfits or not belongs_to_host(path, document):
            raise ConfigError(f"{path}: {error}. Correct that value.") from None
        log.warning("%s: left to the host, as not in Trunkline's form: %s.", path, error)
    return ConfigFile.parse({key: value for key, value in document.items() if key not in misfits})


def _resembles_rule(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_resembles_rule, value))
    return isinstance(value, dict) and any(key.lower() in Rule.known_keys() for key in value)


def _read_engine(entry: Any, where: str) -> EngineConfig | ConfigError:
    if not isinstance(entry, dict):
        return ConfigError(f'{where} must be an object, such as {{"command": "…"}}.')
    warn_of_typos(where, entry, EngineConfig.known_keys())
    try:
        launch = {key: entry[key] for key in ("command", "args", "env") if key in entry}
        return EngineConfig.parse(entry | Variables().expand(launch))
    except ConfigError as error:
        return ConfigError(f"{where}: {error}")
    except Invalid as error:
        return ConfigError(f"{where}: {error}. Correct that value.")
