"""Turns one server entry, in any host's form, into a `ServerConfig`."""

import os
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, ValidationError

from trunkline.config.checks import check_server
from trunkline.config.entries import (
    BrokenServer,
    ExtensionServer,
    OAuthConfig,
    ServerConfig,
    ServerEntry,
    Settings,
)
from trunkline.config.folders import users_files
from trunkline.config.mistakes import keys_of, warn_of_typos
from trunkline.config.model import ConfigError
from trunkline.config.spellings import OTHER_SPELLINGS, respell
from trunkline.config.syntax import read_env_file
from trunkline.config.variables import Variables
from trunkline.events.record import describe

SETUP_MARK = "TRUNKLINE_SETUP"
"""A variable in each entry that `trunkline setup` writes."""


class Switch(Settings):
    enabled: bool = True
    disabled: bool = False


class Sources(Settings):
    """The keys that say where a value is kept, instead of holding it."""

    env_file: Annotated[str, Field(alias="envFile")] = ""
    bearer_token_env_var: str = ""
    env_http_headers: dict[str, str] = {}


_KEYS = (*keys_of(ServerConfig), *keys_of(Switch), *keys_of(Sources), *OTHER_SPELLINGS)


def read_server(written: Any, variables: Variables, where: str) -> ServerEntry | None:
    """None for an entry that is switched off."""
    if not isinstance(written, dict):
        return BrokenServer(f'{where} must be an object, such as {{"command": "…"}}.')
    entry = respell(written)
    try:
        switch = Switch.model_validate(entry)
        if switch.disabled or not switch.enabled:
            return None
        warn_of_typos(where, written, _KEYS)
        server = ServerConfig.model_validate(entry)
        if server == ServerConfig() and ("settings" in entry or entry.get("source") == "extension"):
            return ExtensionServer(f"{where}: only Zed can start an extension. Give it a command or a url.")
        server = _resolve(server, Sources.model_validate(entry), variables)
        check_server(server)
    except ConfigError as error:
        return BrokenServer(f"{where}: {error}")
    except ValidationError as error:
        return BrokenServer(f"{where}: {describe(error)}. Correct that value.")
    return server


def _resolve(server: ServerConfig, sources: Sources, variables: Variables) -> ServerConfig:
    env = {name: variables.expand_env_value(value) for name, value in server.env.items()}
    if env_file := variables.expand(sources.env_file):
        env = read_env_file(variables.workspace / os.path.expanduser(env_file)) | env
    command = server.command if server.type in (None, "stdio") else None
    url = server.url if server.type != "stdio" else None
    program, *leading_args = _words(variables.expand(command or ""))
    return server.model_copy(
        update={
            "command": program or None,
            "args": [*leading_args, *(variables.expand_argument(argument, env) for argument in server.args)],
            "cwd": variables.expand(server.cwd),
            "env": env,
            "url": variables.expand(url or "").strip() or None,
            "headers": _headers(variables.expand(server.headers), sources),
            "oauth": server.oauth and OAuthConfig(**variables.expand(server.oauth.model_dump())),
        }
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
        Path(os.path.expanduser(server.cwd or "."), file).resolve() == path.resolve() for file in files
    )
