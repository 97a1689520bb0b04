"""What a config file may hold. docs/configuration.md describes each setting."""

import difflib
import logging
import re
import shlex
from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from trunkline.config.secrets import secrets_in, secrets_in_arguments
from trunkline.validation import PositiveInt, Written

log = logging.getLogger(__name__)

Seconds = Annotated[float, Meta(gt=0, le=10**8)]
Action = Literal["allow", "ask", "deny"]


def warn_of_typos(where: str, keys: Iterable[str], known: Collection[str]) -> None:
    """Unknown keys are allowed, since a file may serve other programs too. Near misses are worth a word."""
    by_lower_case = {key.lower(): key for key in known}
    for key in keys:
        if key not in known and (meant := difflib.get_close_matches(key.lower(), by_lower_case, 1, 0.8)):
            log.warning("%s: the key %r is ignored. Did you mean %r?", where, key, by_lower_case[meant[0]])


class ResultsEntry(Written, frozen=True):
    max_chars: PositiveInt | None = None
    max_items: PositiveInt | None = None


class BudgetEntry(Written, frozen=True):
    window_tokens: PositiveInt | None = None
    schema_chars: PositiveInt | None = None
    instruction_chars: PositiveInt | None = None


class Override(Written, frozen=True):
    name: str | None = None
    description: str | None = None
    results: ResultsEntry | bool | None = None


class OAuthConfig(Written, frozen=True):
    client_id: str | None = None
    client_secret: str | None = None
    client_metadata_url: str | None = None
    scopes: tuple[str, ...] = ()
    redirect_uri: str | None = None
    issuer: str | None = None
    authorization_url: str | None = None
    token_url: str | None = None
    resource: str | None = None
    send_resource: bool = True
    assume_pkce: bool = False
    authorization_params: dict[str, str | bool | None] = {}
    grant_type: Literal["authorization_code", "client_credentials"] = "authorization_code"
    private_key: str | None = None
    signing_algorithm: str = "RS256"
    per_client: bool = False

    @property
    def is_unattended(self) -> bool:
        return self.grant_type == "client_credentials"

    def __hash__(self) -> int:
        return hash((self.client_id, self.scopes))  # The struct's own would fail on the table.


class ServerConfig(Written, frozen=True):
    command: str | None = None
    args: list[str] = []
    cwd: str | None = None
    env: dict[str, str] = {}
    env_vars: list[str] = []
    url: str | None = None
    type: Literal["stdio", "http", "sse"] | None = None
    headers: dict[str, str] = {}
    headers_helper: str | None = None
    is_projects_helper: bool = False
    """That command is from a project's file. It is set when the file is read."""
    oauth: OAuthConfig | None = None
    tool_timeout_sec: Seconds = 300
    max_call_sec: Seconds = 3600
    startup_timeout_sec: Seconds = 120
    max_concurrency: PositiveInt = 1024
    max_tools: PositiveInt = 10_000
    prefix: str | None = None
    enabled_tools: list[str] | None = None
    disabled_tools: list[str] = []
    pinned_tools: list[str] = []
    results: ResultsEntry | bool | None = None
    overrides: dict[str, Override] = {}
    start: Literal["at_once", "on_use"] | None = None
    shared: bool | None = None
    roots: bool = False
    repeats: Literal["ask", "allow"] = "ask"
    trust_annotations: bool = False
    trust_429: bool = False
    check_schemas: bool = True
    hold_changes: bool = False
    outer_hub: bool = False
    """It is the session's hub of a gateway in front of this one."""

    @property
    def has_login_per_client(self) -> bool:
        return bool(self.url and self.oauth and self.oauth.per_client)

    @property
    def sets_results(self) -> bool:
        return bool(self.results) or any(it.results for it in self.overrides.values())

    def secrets(self) -> Iterator[str]:
        yield from secrets_in(self.env)
        yield from secrets_in(self.headers)
        yield from secrets_in_arguments([*self.args, self.url or ""])
        if self.oauth:
            yield from filter(None, (self.oauth.client_secret, self.oauth.private_key))


class BrokenServer(Struct, frozen=True):
    """An entry that cannot be used. It is reported by name while the others work."""

    reason: str


class ExtensionServer(BrokenServer, frozen=True):
    """An entry that only its editor knows how to start."""


class RefusedServer(BrokenServer, frozen=True):
    """An entry that its host restricts in a way that Trunkline cannot."""


ServerEntry = ServerConfig | BrokenServer


class EngineConfig(Written, frozen=True):
    kind: str | None = None
    command: str | None = None
    args: list[str] = []
    env: dict[str, str] = {}
    call_limit_sec: Seconds | None = None
    max_tools: Annotated[int, Meta(ge=5)] | None = None
    startup_timeout_sec: Seconds = 120


class Rule(Written, frozen=True, kw_only=True):
    # A misspelt key must not make a rule weaker than its author meant.
    allows_other_keys = False

    tool: str = ""
    args: dict[str, str | bool | int | float] = {}
    command: str = ""
    edit: str = ""
    read: str = ""
    action: Action

    def check(self, given: Collection[str]) -> None:
        kinds = {*given} - {"args", "action"}
        if len(kinds) != 1 or not ("tool" in kinds or self.command.strip() or self.edit or self.read):
            raise ValueError('a rule needs a pattern in exactly one of "tool", "command", "edit" and "read"')
        if self.args and not self.tool:
            raise ValueError('"args" goes only with "tool"')
        try:
            shlex.split(self.command)
        except ValueError:
            raise ValueError('"command" has a quote that is not closed, or ends in a backslash') from None
        path = self.edit or self.read
        if (
            len(path) > 1000
            or path.count("{") > 3
            or path.count(",") > 20
            or re.search(r"\0|\{[^}]*\.\.", path)
        ):
            raise ValueError("a path may have 1,000 characters, 3 braces and 20 commas, and no range or NUL")
        if re.search(r"^~[^/]|^!|^\$|\$\{|[*?\[{].*/\.\.(/|$)|\{(|[^}]*,)[/~]", path):
            raise ValueError(
                "a path must be relative to the project, absolute or begin with ~/, "
                "and have no variable, no leading ! and no .. after a wildcard"
            )


class HostRule(Rule, frozen=True, kw_only=True):
    """From a host's settings. Its `allow` allows nothing: it is an exception to that host's later rules."""

    server: str


class OwnCredentials(Written, frozen=True):
    """What one client has in place of the values in a server's entry."""

    allows_other_keys = False

    env: dict[str, str] = {}
    headers: dict[str, str] = {}

    def secrets(self) -> Iterator[str]:
        yield from secrets_in(self.env)
        yield from secrets_in(self.headers)


class ClientEntry(Written, frozen=True):
    # A misspelt key must not give a client more than its author meant.
    allows_other_keys = False

    token: str | None = None
    token_sha256: Annotated[str, Meta(pattern="^[0-9a-fA-F]{64}\\Z")] | None = None
    rules: list[Rule] = []
    calls_per_minute: PositiveInt | None = None
    servers: dict[str, OwnCredentials] = {}


class NamedClient(Struct, frozen=True):
    name: str
    token: str | None
    token_digest: str
    rules: list[Rule]
    calls_per_minute: int | None
    servers: dict[str, OwnCredentials] = field(default_factory=dict)


class LimitsEntry(Written, frozen=True):
    max_message_bytes: Annotated[int, Meta(ge=1024)] | None = None
    max_nesting: Annotated[int, Meta(ge=10, le=240)] | None = None
    max_queued_prompts: PositiveInt | None = None
    max_sessions: PositiveInt | None = None
    max_client_servers: PositiveInt | None = None
    server_wait_sec: Annotated[float, Meta(ge=0, le=10**6)] | None = None
    drain_sec: Annotated[float, Meta(ge=0, le=10**6)] | None = None
    session_idle_sec: Seconds | None = None


class RetentionEntry(Written, frozen=True):
    max_age_days: Annotated[float, Meta(gt=0, le=10**6)] | None = None
    max_bytes: Annotated[int, Meta(ge=1024**2)] | None = None
    key_hours: Annotated[float, Meta(gt=0, le=10**6)] | None = None
    result_hours: Annotated[float, Meta(gt=0, le=10**6)] | None = None


def outer_hub(command: str, args: list[str]) -> ServerConfig:
    """That gateway has the deadlines, and its user may take any time to answer."""
    return ServerConfig(
        command=command,
        args=args,
        prefix="",
        outer_hub=True,
        disabled_tools=["wait_call"],
        tool_timeout_sec=10**8,
        check_schemas=False,
    )


def with_editors(
    configured: dict[str, ServerEntry], editors: dict[str, ServerEntry]
) -> dict[str, ServerEntry]:
    """An editor's server replaces how a configured one is launched, and keeps its other settings."""
    merged = dict(configured)
    for name, theirs in editors.items():
        ours = merged.get(name)
        if isinstance(theirs, ServerConfig) and theirs.outer_hub:
            merged[f"outer {name}"] = theirs  # It must not displace a server of ours.
        elif isinstance(ours, ServerConfig) and isinstance(theirs, ServerConfig):
            launch = {
                key: getattr(theirs, key) for key in ("command", "args", "env", "url", "type", "headers")
            }
            if ours.url and ours.url == theirs.url:
                del launch["env"]  # It is the helper's.
            elif ours.url:  # What is got with nobody watching must not go to another address.
                launch |= {"oauth": None} if ours.oauth and ours.oauth.is_unattended else {}
                launch |= {"headers_helper": None, "cwd": None} if ours.headers_helper else {}
            merged[name] = replace(ours, **launch)
        elif not isinstance(ours, BrokenServer) or isinstance(ours, ExtensionServer):
            # Any other broken entry may have been meant to hide tools.
            merged[name] = theirs
    return merged
