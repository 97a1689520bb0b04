"""`trunkline setup HOST --url URL`: a team member's entry. A token is only ever named by its variable."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from trunkline.cli.setup.editing import records
from trunkline.cli.setup.editing.files import SettingsFile, parse
from trunkline.config.entries import ServerConfig
from trunkline.config.errors import ConfigError
from trunkline.config.folders import config_folder
from trunkline.config.hosts.host import Host, Keys, RemoteEntry
from trunkline.config.hosts.launch import url_of
from trunkline.config.hosts.tables import Table, table
from trunkline.config.servers.checks import check_server

USUAL_NAME = "team"
"""Not that of the local gateway's entry, which a member may have too."""
_CREDENTIALS = (
    *(
        "headers",
        "http_headers",
        "env_http_headers",
        "headersHelper",
        "http_headers_helper",
        "headers_helper",
    ),
    *("bearer_token_env_var", "oauth", "auth"),
)
_OUR_OWN = RemoteEntry({"prefix": ""}, token_key="bearer_token_env_var")


class Membership:
    """Raises ConfigError, which never repeats a value that may be a secret."""

    def __init__(self, url: str, token_variable: str | None) -> None:
        self.url = _checked_url(url.strip())
        self.variable = token_variable
        is_pasted = token_variable in os.environ.values() and token_variable not in os.environ
        if token_variable is not None and (
            is_pasted or not re.fullmatch(r"[A-Z_][A-Z0-9_]*", token_variable)
        ):
            raise ConfigError("--token-env takes a variable's name, such as TEAM_TOKEN, and never the token.")

    def in_hosts_file(self, host: Host, path: Path, name: str | None) -> tuple[SettingsFile, Keys]:
        """For a host that reaches the gateway itself."""
        assert host.remote
        if name is not None and not re.fullmatch(r"[\w-]{1,30}", name, re.ASCII):
            raise ConfigError("With --url, --name takes up to 30 letters, digits, _ and -.")
        place = (*host.servers_in(path), name or USUAL_NAME)
        return self._added(host, SettingsFile(path), place, host.remote), place

    def in_own_config(self, host: Host) -> SettingsFile:
        """For any other host, whose usual entry then reads this file."""
        if self.variable and not host.environment.passes(self.variable):
            raise ConfigError(
                f"{host.title} passes no variable on, so --token-env cannot work. Leave it out, and then "
                f"sign in, or add a headers_helper that prints the token to {own_config(host)}."
            )
        return self._added(host, SettingsFile(own_config(host)), ("mcpServers", USUAL_NAME), _OUR_OWN)

    def entry_for(self, host: Host, form: RemoteEntry) -> Table:
        entry = {**form.fixed_keys, "url": self.url}
        if not self.variable:
            return entry
        if form.token_key:
            return entry | {form.token_key: self.variable}
        return entry | {"headers": {"Authorization": f"Bearer {host.refer_to(self.variable)}"}}

    def advice(self, host: Host, name: str) -> Iterator[str]:
        if self.variable:
            unset = "" if os.environ.get(self.variable) else " It is not set in this shell."
            yield f"Start {host.title} with your token in {self.variable}.{unset}"
        else:
            ours = f"run `trunkline login {USUAL_NAME} --config {shlex.quote(str(own_config(host)))}`"
            how = host.remote.login.replace("NAME", name) if host.remote else ours
            cure = "run this again with --token-env"
            if not (host.remote or host.environment.only is None):
                cure = "add a headers_helper that prints it to that file"
            yield f"To sign in, {how}. If you were given a token instead, {cure}."
        parts = urlsplit(self.url)
        if parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
            yield "The address is not https://, so your token and your calls cross the network unencrypted."

    def _added(self, host: Host, file: SettingsFile, place: Keys, form: RemoteEntry) -> SettingsFile:
        earlier = table(file.settings, *place)
        if earlier and url_of(earlier) != self.url:
            if not (url_of(earlier) and _is_ours(host, file.path, place)):
                raise ConfigError(f"{place[-1]!r} in {file.path} is another server. Give another --name.")
            for key in _CREDENTIALS:  # They were for the old address.
                earlier.pop(key, None)
        file.merge(place, self.entry_for(host, form))
        return file


def own_config(host: Host) -> Path:
    """Each host has its own, so that --undo for one leaves the others."""
    return Path(os.path.abspath(config_folder() / f"team-{host.name}.json"))


def has_teams_entry(host: Host, path: Path) -> bool:
    places = (
        (*host.servers_in(path), name)
        for name, entry in table(SettingsFile(path).original, *host.servers_in(path)).items()
        if url_of(entry)
    )
    return any(_is_ours(host, path, it) for it in places)


def _is_ours(host: Host, path: Path, place: Keys) -> bool:
    if (record := records.record_of(host, path)) is None:
        return False
    before, after = (table(parse(path, it or b""), *place) for it in (record.before, record.after))
    return bool(after) and not before


def _checked_url(url: str) -> str:
    try:
        check_server(ServerConfig(type="http", url=url))
    except ConfigError:
        raise ConfigError("--url takes an address such as https://tools.example.com/mcp.") from None
    parts = urlsplit(url)
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ConfigError("--url takes no user, password or query, which may be secret. See --token-env.")
    if re.search(r"[\s${}]", url):
        raise ConfigError("--url has a space, or a $, { or } that the host would expand. Percent-encode it.")
    return parts._replace(path=parts.path if parts.path.strip("/") else "/mcp").geturl()
