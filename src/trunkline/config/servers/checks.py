"""Whether a server's settings could ever work, once they are in Trunkline's own form."""

import re
from urllib.parse import urlsplit

from trunkline.config.entries import OAuthConfig, ServerConfig
from trunkline.config.errors import ConfigError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t -~]*")
_FRAMING_HEADERS = ("content-length", "transfer-encoding")
# The surrogates between these ranges are how Python holds a file name's bytes that are not UTF-8.
_NOT_FOR_A_PROGRAM = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")


def check_server(server: ServerConfig) -> None:
    if server.command and server.url:
        raise ConfigError("it has both a command and a url. Remove one, or choose with type.")
    needed = "command" if server.type == "stdio" else "url"
    if server.type and not getattr(server, needed):
        raise ConfigError(f"its type is {server.type}, but it has no {needed}. Add one, or correct the type.")
    if server.url and not _is_web_address(server.url):
        raise ConfigError("url is not an http:// or https:// address. Correct that value.")
    for position, (name, value) in enumerate(server.headers.items(), 1):
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigError(f'header number {position} has no valid name. Write it as "Name": "value".')
        if not _HEADER_VALUE.fullmatch(value):
            raise ConfigError(f"the header {name} holds a line break or is not ASCII. Correct that value.")
        if name.lower() in _FRAMING_HEADERS:
            raise ConfigError(f"the header {name} depends on each request. Remove it.")
    if server.oauth:
        _check_oauth(server.oauth)
    if server.oauth and server.oauth.per_client:
        _check_per_client(server, server.oauth)
    if any(not name or "=" in name for name in server.env):
        raise ConfigError('a name in env is empty or holds "=". Write it as "NAME": "value".')
    words = (server.command or "", server.cwd or "", *server.args, *server.env, *server.env.values())
    if any(map(_NOT_FOR_A_PROGRAM.search, words)):
        raise ConfigError("command, args, cwd or env holds a NUL or half a character. Remove it.")


def _check_oauth(settings: OAuthConfig) -> None:
    if not settings.is_unattended:
        return
    # Nobody sees where the secret goes, so the server must not be the one to say.
    missing = [f"oauth.{key}" for key in ("issuer", "client_id") if not getattr(settings, key)]
    if not (settings.client_secret or settings.private_key):
        missing.append("oauth.client_secret or oauth.private_key")
    if missing:
        raise ConfigError(f"the grant client_credentials needs {', and '.join(missing)}. Add that.")


def _check_per_client(server: ServerConfig, settings: OAuthConfig) -> None:
    for is_set, other in (
        (server.command, "a command"),
        (server.shared, '"shared": true'),
        (settings.is_unattended, "the grant client_credentials"),
        ("authorization" in map(str.lower, server.headers), "an Authorization header"),
    ):
        if is_set:
            raise ConfigError(f"oauth.per_client does not go with {other}. Remove one of the two.")
    if (settings.client_secret or settings.private_key) and not (settings.issuer or settings.token_url):
        raise ConfigError(
            "with oauth.per_client, a client's secret or key needs oauth.issuer, "
            "so that the server cannot choose where it is sent. Add that."
        )


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and " " not in parts.netloc and parts.port != 0
    except ValueError:
        return False
    return has_host and parts.scheme in ("http", "https") and url.isprintable()
