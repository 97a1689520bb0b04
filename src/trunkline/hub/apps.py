"""Keeps MCP Apps working where several servers are seen as one. No I/O.

An app's page calls tools by its server's own names, and nothing in a call says which page made it. So each
such name is listed too, for apps alone, unless two servers' apps could mean it. A host keeps a page from
other servers, but here it sees only one, so the tools of a server with no page are listed for models alone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from trunkline.hub import uris
from trunkline.hub.naming import ToolKey
from trunkline.hub.roster import Member, Route
from trunkline.interfaces.apps import is_visible_to, only_for, page_of, with_page
from trunkline.interfaces.outcome import Outcome, invalid
from trunkline.text import head


class Apps:
    """One roster's."""

    def __init__(self, ambiguous: frozenset[str] = frozenset()) -> None:
        """`ambiguous` is that of the hub's last roster."""
        self.pages: dict[str, set[str]] = {}
        """The servers whose tools name each page, by its own URI."""
        self._users: dict[str, set[str]] = {}
        self.ambiguous = ambiguous

    def note_names(self, members: Iterable[Member]) -> None:
        """`members` are those with an app. Their disabled tools count too, since a page still calls them."""
        users = self._users = defaultdict(set)
        for member in members:
            for name, tool in member.server.listing.tools.items():
                if is_visible_to("app", tool):
                    users[name].add(member.name)
        # A page may stay open after its server has left, and must not then reach the other one.
        self.ambiguous = frozenset(it for it in users if len(users[it]) > 1 or it in self.ambiguous)

    def contested(self, wanted: Mapping[ToolKey, str]) -> list[str]:
        """The wanted names under which a tool would get calls that are meant for another."""
        return [
            name
            for (server, tool), name in wanted.items()
            if name in self.ambiguous
            or (name in self._users and (self._users[name], name) != ({server}, tool))
        ]

    def arrange(self, routes: Sequence[Route], reserved: Collection[str]) -> list[Route]:
        """Gives a page that servers share a URI for each, and adds the names that apps call."""
        pages = self.pages = defaultdict(set)
        for route in routes:
            if page := page_of(route.definition):
                pages[page].add(route.member.name)
        if not pages:
            return list(routes)
        with_pages = {server for servers in pages.values() for server in servers}
        routes = [
            self._with_own_page(it) if it.member.name in with_pages else _kept_from_pages(it)
            for it in routes
            if it.member.name in with_pages or not it.is_app_only
        ]
        taken = {*reserved, *self.ambiguous, *(it.name for it in routes)}
        called = (it for it in routes if it.member.name in self._users.get(it.tool, ()))
        return [*routes, *(_under_own_name(it) for it in called if it.tool not in taken)]

    def page_uri(self, server: str, uri: str) -> str:
        """One of `pages`, as the client knows it."""
        is_plain = self.pages[uri] == {server} and uris.server_in(uri) is None
        return uri if is_plain else uris.alias(server, uri)

    def refusal(self, name: str) -> Outcome | None:
        if name not in self.ambiguous:
            return None
        return invalid(
            f"The call was not sent. The apps of more than one server use the tool name {head(name, 200)!r}, "
            "and a call does not say which app made it. Give one of those servers an entry of its own in the "
            "host, with `trunkline wrap`, and connect again."
        )

    def _with_own_page(self, route: Route) -> Route:
        page = page_of(route.definition)
        if page is None or (uri := self.page_uri(route.member.name, page)) == page:
            return route
        return replace(route, definition=with_page(route.definition, uri))


def _kept_from_pages(route: Route) -> Route:
    return replace(route, definition=only_for("model", route.definition))


def _under_own_name(route: Route) -> Route:
    definition = only_for("app", route.definition) | {"name": route.tool}
    return replace(route, name=route.tool, definition=definition, alias_of=route.name)
