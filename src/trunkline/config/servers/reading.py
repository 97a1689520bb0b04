"""Turns one server entry, in any host's spelling, into a `ServerConfig`, or says why it could never work."""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import field
from msgspec.structs import asdict, replace

from trunkline.config.entries import (
    BrokenServer,
    ExtensionServer,
    OAuthConfig,
    RefusedServer,
    ServerConfig,
    ServerEntry,
    warn_of_typos,
)
from trunkline.config.errors import ConfigError
from trunkline.config.folders import users_files, working_folder
from trunkline.config.hosts import oauth
from trunkline.config.hosts.confinement import confinement
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.references import in_our_spelling
from trunkline.config.hosts.tables import items, letters, table, without_nulls
from trunkline.config.servers.checks import check_server
from trunkline.config.servers.paths import with_paths_settled
from trunkline.config.syntax import env_file_path, read_env_file
from trunkline.config.variables import Variables
from trunkline.validation import Invalid, Written

_SPELLINGS = {
    "serverUrl": "url",
    "environment": "env",
    "transportType": "type",
    "http_headers": "headers",
    "headersHelper": "headers_helper",
    "http_headers_helper": "headers_helper",
    "http_headers_helper_env_vars": "env_vars",
    "env_file": "envFile",
    "enabledTools": "enabled_tools",
    "disabledTools": "disabled_tools",
}
_FILTERS = ("includeTools", "excludeTools", "tools")
OTHER_SPELLINGS = (*_SPELLINGS, "transport", "auth", "scopes", "startup_timeout_ms", *_FILTERS, "httpUrl")
_TYPES = {
    "local": "stdio",
    "remote": "http",
    "streamable": "http",
    "streamablehttp": "http",
    "httpstream": "http",
}


def respell(written: dict[str, Any]) -> dict[str, Any]:
    entry = _flatten(without_nulls(written))
    entry = {_SPELLINGS[key]: value for key, value in entry.items() if key in _SPELLINGS} | entry
    if "httpUrl" in entry:
        entry |= {"url": entry["httpUrl"], "type": "http"}
    entry |= _filters(entry)
    if isinstance(kind := entry.get("type"), str):
        entry["type"] = _TYPES.get(letters(kind), letters(kind))
    if isinstance(milliseconds := entry.get("startup_timeout_ms"), int | float | str):
        entry.setdefault("startup_timeout_sec", f"{milliseconds}e-3")
    if isinstance(args := entry.get("args"), list):
        entry["args"] = [_as_hosts_print(argument) for argument in args]
    if isinstance(names := entry.get("env_vars"), list):
        entry["env_vars"] = [name.get("name") if isinstance(name, dict) else name for name in names]
    for key in ("env", "headers"):
        if isinstance(values := entry.get(key), dict):
            entry[key] = {name: _as_hosts_print(value) for name, value in without_nulls(values).items()}
    return entry | {"oauth": oauth.oauth_of(entry)}


def _flatten(entry: dict[str, Any]) -> dict[str, Any]:
    match entry.pop("transport", None):
        case str(kind):
            entry = {"type": kind} | entry
        case dict(transport):
            entry = without_nulls(transport) | entry
    if isinstance(command := entry.get("command"), dict):  # Zed's older form.
        entry = without_nulls(command) | entry | {"command": command.get("path", command)}
    elif isinstance(command, list) and command and "args" not in entry:  # opencode's.
        entry |= {"command": command[0], "args": command[1:]}
    return entry


def _filters(entry: dict[str, Any]) -> dict[str, Any]:
    """Gemini CLI's and Copilot's, joined with ours. A value of the wrong type is kept, to be reported."""
    tools = entry.get("tools")
    if isinstance(tools, str):
        tools = [it.strip() for it in tools.split(",")]
    hiding = [entry[key] for key in ("disabled_tools", "excludeTools") if key in entry]
    keeping = [entry[key] for key in ("enabled_tools", "includeTools") if key in entry]
    keeping += [tools] if _is_names(tools) else []  # In Codex it is a table of approvals.
    if misfits := [it for it in hiding + keeping if not _is_names(it)]:
        return {"disabled_tools" if misfits[0] in hiding else "enabled_tools": misfits[0]}
    filters = {"disabled_tools": [name for it in hiding for name in it]} if hiding else {}
    if keeping:
        lists = [[name.partition("(")[0] for name in it] for it in keeping]
        names = dict.fromkeys(name for it in lists for name in it)
        filters["enabled_tools"] = [
            name
            for name in names
            if all(any(name == glob or fnmatchcase(name, glob) for glob in it) for it in lists)
        ]
    return filters


def _is_names(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(it, str) for it in value)


def _as_hosts_print(value: Any) -> Any:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return str(value).lower() if isinstance(value, bool) else value


SETUP_MARK = "TRUNKLINE_SETUP"
"""A variable in each entry that `trunkline setup` writes."""


class OnOrOff(Written, frozen=True):
    enabled: bool = True
    disabled: bool = False


class Sources(Written, frozen=True):
    """The keys that say where a value is kept, instead of holding it."""

    env_file: str = field(default="", name="envFile")
    bearer_token_env_var: str = ""
    env_http_headers: dict[str, str] = {}


_KEYS = (*ServerConfig.known_keys(), *OnOrOff.known_keys(), *Sources.known_keys(), *OTHER_SPELLINGS)


def read_server(
    written: Any, variables: Variables, where: str, host: Host | None = None
) -> ServerEntry | None:
    """None for an entry that is switched off."""
    if not isinstance(written, dict):
        return BrokenServer(f'{where} must be an object, such as {{"command": "…"}}.')
    entry = respell(written)
    try:
        switch = OnOrOff.parse(entry)
        if switch.disabled or not switch.enabled:
            return None
        if reason := confinement(entry):
            return refused(where, reason)
        warn_of_typos(where, written, _KEYS)
        warn_of_typos(f"{where}: oauth", table(entry, "oauth"), oauth.KEYS)
        script = entry.get("headers_helper")  # Its shell expands it, so no value is ever read as a command.
        entry = in_our_spelling(host, entry, variables.folder or variables.workspace)
        entry = oauth.with_redirect_uri(host, entry) | {"headers_helper": script}
        server = ServerConfig.parse(entry)
        if server == ServerConfig() and ("settings" in entry or entry.get("source") == "extension"):
            return ExtensionServer(f"{where}: only Zed can start an extension. Give it a command or a url.")
        server = _resolve(server, Sources.parse(entry), variables)
        check_server(server)
        server = _with_helper_settled(with_paths_settled(server, variables), variables)
    except ConfigError as error:
        return BrokenServer(f"{where}: {error}")
    except Invalid as error:
        return BrokenServer(f"{where}: {error}. Correct that value.")
    return server


def env_files_of(written: dict[str, Any], variables: Variables) -> Iterator[Path]:
    """Of an entry that is broken too, since making the file may be all that it takes to start it."""
    for name in filter(None, [*items(written, "envFile"), *items(written, "env_file")]):
        with suppress(ConfigError):
            yield env_file_path(name, variables)


def refused(where: str, reason: str) -> RefusedServer:
    return RefusedServer(
        f"{where}: it is not started, since {reason}, which Trunkline cannot do. Leave it to that host."
    )


def _resolve(server: ServerConfig, sources: Sources, variables: Variables) -> ServerConfig:
    env = {name: variables.expand_env_value(value) for name, value in server.env.items()}
    if variables.expand(sources.env_file):
        env = read_env_file(sources.env_file, variables) | env
    command = server.command if server.type in (None, "stdio") else None
    url = server.url if server.type != "stdio" else None
    program, *leading_args = _words(variables.expand(command or ""))
    return replace(
        server,
        command=program or None,
        args=[*leading_args, *(variables.expand_argument(argument, env) for argument in server.args)],
        cwd=variables.expand(server.cwd),
        env=env,
        url=variables.expand(url or "").strip() or None,
        headers=_headers(variables.expand(server.headers), sources),
        oauth=server.oauth and OAuthConfig.parse(variables.expand(asdict(server.oauth))),
    )


def _with_helper_settled(server: ServerConfig, variables: Variables) -> ServerConfig:
    if not (server.url and server.headers_helper):
        return server
    folders = {
        name: variables.expand(f"${{{name}:-}}") for name in ("CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT")
    }
    return replace(
        server,
        cwd=str(variables.workspace / os.path.expanduser(server.cwd or ".")),
        env=folders | server.env,
        is_projects_helper=variables.is_projects,
    )


def _words(command: str) -> list[str]:
    """Cursor takes a whole command line here. A path with a space in it stays whole."""
    command = os.path.expanduser(command.strip())
    line = command.replace("\N{NO-BREAK SPACE}", " ")  # As pasted from a web page.
    if " " in line and not os.path.exists(command):
        with suppress(ValueError):
            if shutil.which((words := shlex.split(line))[0]):
                return words
    return [command]


def _headers(written: dict[str, str], sources: Sources) -> dict[str, str]:
    # As in Codex, a header whose variable is unset is left out, while a token is required.
    pairs = [*written.items()]
    pairs += [
        (name, value) for name, key in sources.env_http_headers.items() if (value := os.environ.get(key))
    ]
    if sources.bearer_token_env_var:
        if not (token := os.environ.get(sources.bearer_token_env_var, "").strip()):
            # Not named, because the token itself is often pasted there.
            raise ConfigError("the variable that bearer_token_env_var names is not set. Set it to the token.")
        pairs.append(("Authorization", f"Bearer {token}"))
    return dict({name.lower(): (name, value.strip()) for name, value in pairs}.values())


def starts_gateway_on(server: ServerEntry | None, path: Path) -> bool:
    """A host's file often lists this gateway too. Starting that entry would start gateways without end."""
    if not isinstance(server, ServerConfig):
        return False
    if SETUP_MARK in server.env:  # Whatever it reads: two hosts' entries may name each other's files.
        return True
    words = [server.command or "", *server.args]
    files = (os.path.expanduser(word.removeprefix("--config=")) for word in server.args if word.isprintable())
    if not any(os.path.basename(word).startswith("trunkline") for word in words):
        return False
    has_our_home = server.env.get("TRUNKLINE_HOME") == os.environ.get("TRUNKLINE_HOME")
    reads_it_unasked = has_our_home and path in users_files() and "mcp" in server.args
    return reads_it_unasked or any(
        Path(working_folder(), os.path.expanduser(server.cwd or "."), file).resolve() == path.resolve()
        for file in files
    )
