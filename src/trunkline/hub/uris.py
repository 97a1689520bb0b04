"""Which server a resource's URI leads to, and the alias of a URI that another server has too. No I/O.

Texts refer to URIs, so one is changed only if it clashes. The server that a client first saw with it keeps
it. An alias names its server, so it needs no table, and works after a restart or on another replica.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from trunkline.events.record import Json
from trunkline.interfaces.apps import PAGE_SCHEME

_ALIAS = "trunkline://"
_PAGE_ALIAS = f"{PAGE_SCHEME}trunkline/"  # A host takes an app's page under no other scheme.
_ALIASES = (_ALIAS, _PAGE_ALIAS)
_SELF_SUFFICIENT = ("https://", "http://", "data:")
_MOST_LINKS = 10_000


def alias(server: str, uri: str) -> str:
    start = _PAGE_ALIAS if uri.startswith(PAGE_SCHEME) else _ALIAS
    return f"{start}{quote(server, safe='', errors='replace')}/{uri}"


def server_in(uri: str) -> str | None:
    """The server that an alias names."""
    return _parts(uri)[0]


def original(uri: str) -> str:
    """As its server knows it."""
    return _parts(uri)[1]


def _parts(uri: str) -> tuple[str | None, str]:
    for start in _ALIASES:
        if uri.startswith(start):
            server, _, own = uri.removeprefix(start).partition("/")
            return unquote(server), own
    return None, uri


def updated_under(watched: str, updated: str) -> str | None:
    """A server's `updated` URI as a subscriber to `watched` knows it, if it is that one or a part of it."""
    own = original(watched)
    is_covered = updated == own or updated.startswith(own.rstrip("/") + "/")
    return watched.removesuffix(own) + updated if is_covered else None


class Owners:
    """One client's view. `holders` are always the names of the servers that offer it resources."""

    def __init__(self) -> None:
        self._resources: dict[str, Collection[str]] = {}
        self._templates: dict[str, Collection[str]] = {}
        self._holders: dict[str, str] = {}
        self._links: dict[str, str] = {}

    def note_resources(self, listed: Mapping[str, Iterable[str]], holders: Collection[str]) -> None:
        """A holder that gave no list, such as one that is restarting, keeps what it had."""
        lists = self._resources = _updated(self._resources, listed, holders)
        holders = {uri: name for uri, name in self._holders.items() if uri in lists.get(name, ())}
        for name, uris in lists.items():
            for uri in uris:
                holders.setdefault(uri, name)
        self._holders = holders

    def note_templates(self, listed: Mapping[str, Iterable[str]], holders: Collection[str]) -> None:
        self._templates = _updated(self._templates, listed, holders)

    def owner(self, uri: str, holders: Collection[str]) -> str | None:
        for name in (self._links.get(uri), self._holders.get(uri)):
            if name in holders:
                return name
        for name, templates in self._templates.items():
            if name in holders and any(_fits(it, uri) for it in templates):
                return name
        return self._links.get(uri)

    def only_one_with_scheme(self, uri: str) -> str | None:
        scheme = uri.partition(":")[0] + ":"
        lists = (*self._resources.items(), *self._templates.items())
        kin = {name for name, uris in lists if any(it.startswith(scheme) for it in uris)}
        return kin.pop() if len(kin) == 1 else None

    def as_listed(self, server: str, uri: str, holders: Collection[str]) -> str:
        return alias(server, uri) if self._clashes(server, uri, holders) else uri

    def as_template(self, server: str, template: str) -> str:
        """It clashes if filling it in could give a URI that leads to another server."""
        clashes = template.startswith(_ALIASES)
        for name, templates in self._templates.items():
            if name == server:
                break
            clashes = clashes or any(_fits(it, template) or _fits(template, it) for it in templates)
        start = template.partition("{")[0]
        others = (uri for uri, name in self._holders.items() if name != server and uri.startswith(start))
        return alias(server, template) if clashes or any(_fits(template, it) for it in others) else template

    def as_link(self, server: str, uri: str, holders: Collection[str], *, is_sure: bool) -> str:
        """Unless the other servers' lists are known, which `is_sure` says, any URI may clash."""
        # A client may fetch a web address by itself, and a server without resources can only mean another's.
        is_listed = uri in self._resources.get(server, ())
        is_own = server in holders and (is_listed or not uri.startswith(_SELF_SUFFICIENT))
        clashes = self._clashes(server, uri, holders)
        if uri.startswith(_ALIASES) or (is_own and (clashes or not is_sure)):
            return alias(server, uri)
        if not clashes:
            self._links.pop(uri, None)
            self._links[uri] = server
            if len(self._links) > _MOST_LINKS:
                del self._links[next(iter(self._links))]
        return uri

    def _clashes(self, server: str, uri: str, holders: Collection[str]) -> bool:
        """A server's URI that looks like an alias, as an inner gateway's does, must not pass for ours."""
        owner = self.owner(uri, holders)
        return uri.startswith(_ALIASES) or (owner != server and owner in holders)


def has_uris(result: Json) -> bool:
    """For a prompt, or a resource's contents."""
    return with_uris(result, lambda uri: "") != result


def with_uris(result: Json, change: Callable[[str], str]) -> Json:
    """A copy of a tool's result, a prompt or a resource's contents. URIs in texts and data are left alone."""

    def changed(item: Any) -> Any:
        match item:
            case {"uri": str(uri)}:
                return {**item, "uri": change(uri)}
            case {"resource": {"uri": str()} as embedded}:
                return {**item, "resource": changed(embedded)}
            case {"content": dict(block)}:
                return {**item, "content": changed(block)}
        return item

    keys = [key for key in ("content", "messages", "contents") if isinstance(result.get(key), list)]
    return result | {key: list(map(changed, result[key])) for key in keys}


def _updated(
    old: Mapping[str, Collection[str]], listed: Mapping[str, Iterable[str]], holders: Collection[str]
) -> dict[str, Collection[str]]:
    lists = {**old, **{name: set(uris) for name, uris in listed.items()}}
    return {name: uris for name, uris in lists.items() if name in holders}


def _fits(template: str, uri: str) -> bool:
    if not uri.startswith(template.partition("{")[0]):  # Most end here, which is far cheaper.
        return False
    first, *rest = re.split(r"\{[^}]*\}", template)
    place = len(first) if uri.startswith(first) else -1
    for literal in rest:
        found = uri.find(literal, place) if place >= 0 else -1
        place = found + len(literal) if found >= 0 else -1
    return uri == template or (bool(rest) and place >= 0 and uri.endswith(rest[-1]))
