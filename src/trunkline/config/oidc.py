"""The settings `oidc` and `groups`: whose tokens are taken, and what their holders may do."""

from collections.abc import Collection, Iterable
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from msgspec import Meta
from msgspec.structs import replace

from trunkline.config.entries import NamedClient, Rule
from trunkline.config.errors import ConfigError
from trunkline.config.variables import Variables
from trunkline.validation import Invalid, PositiveInt, Written
from trunkline.wire.loopback import is_loopback

HOLDER_PREFIX = "oidc:"
"""Begins the name of a token's holder. No entry of `clients` can have a colon in its name."""

_Text = Annotated[str, Meta(min_length=1)]
_Scope = Annotated[str, Meta(pattern=r"^[!#-\[\]-~]+$(?!\n)")]
_Entry = TypeVar("_Entry", bound=Written)


class OidcConfig(Written, frozen=True):
    # A misspelt key must not let in more than its author meant.
    allows_other_keys = False

    issuer: str
    audience: _Text
    resource: str | None = None
    scopes: tuple[_Scope, ...] = ()
    client_claim: _Text = "sub"
    groups_claim: _Text = "groups"

    @property
    def public_url(self) -> str:
        """The endpoint's address, as its clients know it."""
        return self.resource or self.audience

    def reads_tokens_as(self, other: "OidcConfig") -> bool:
        """The rest is only told to clients."""
        return replace(self, resource=other.resource, scopes=other.scopes) == other

    def check(self, given: Collection[str]) -> None:
        if not (_is_plain_url(self.issuer) and is_secure(self.issuer)):
            raise ValueError('"issuer" must be an https:// URL with no query, or http:// on this machine')
        if not _is_plain_url(self.public_url):
            raise ValueError('"audience", or else "resource", must be the URL by which clients reach /mcp')


class GroupEntry(Written, frozen=True):
    allows_other_keys = False

    rules: list[Rule] = []
    calls_per_minute: PositiveInt | None = None


class GroupRules(list[Rule]):
    """All the rules of a holder's groups. They count as one file, whose most permissive group answers."""

    def __init__(self, by_group: Iterable[list[Rule]]) -> None:
        self.by_group = list(by_group)
        super().__init__(rule for rules in self.by_group for rule in rules)


def read_oidc(written: Any, where: str) -> OidcConfig:
    try:
        return _read(OidcConfig, Variables().expand(written))
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def read_group(written: Any, where: str) -> GroupEntry:
    try:
        return _read(GroupEntry, written)
    except ConfigError as error:
        raise ConfigError(f"{where}: {error}") from None


def holder_as_client(name: str, groups: list[GroupEntry]) -> NamedClient:
    rates = [it.calls_per_minute for it in groups if it.calls_per_minute]
    rate = max(rates) if len(rates) == len(groups) else None
    return NamedClient(name, None, "", GroupRules(it.rules for it in groups), rate)


def is_secure(url: str) -> bool:
    """Whether nobody on the network can change what is fetched from it."""
    try:
        scheme, host = (parts := urlsplit(url)).scheme, parts.hostname or ""
    except ValueError:
        return False
    return scheme == "https" or (scheme == "http" and is_loopback(host))


def _is_plain_url(url: str) -> bool:
    """It must be fit to quote in a header."""
    try:
        parts = urlsplit(url)
        has_place = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return has_place and url.isascii() and url.isprintable() and not set(url) & set('?#@"\\ ')


def _read(model: type[_Entry], written: Any) -> _Entry:
    try:
        return model.parse(written)
    except Invalid as error:
        raise ConfigError(f"{error}. Correct that value.") from None
