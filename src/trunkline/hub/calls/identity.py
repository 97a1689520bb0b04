"""What makes two calls the same, for idempotency keys, repeats and joins."""

from typing import Protocol

from trunkline.events.record import Json
from trunkline.hub.roster import Route, digest_of_text
from trunkline.text import head
from trunkline.wire import codec

_LONGEST_UNKNOWN_NAME = 200


class EarlierCall(Protocol):
    """An `Identity`, or an entry of the ledger."""

    name: str
    server: str
    tool: str

    @property
    def digest(self) -> str | None: ...


def unknown_tool(name: str) -> tuple[str, str]:
    """Stands in for the server and the tool of a name that has no route."""
    return "", head(name, _LONGEST_UNKNOWN_NAME)


class Identity:
    """A server, its own name for a tool, and the arguments by value. The exposed name is no part of it."""

    def __init__(self, name: str, route: Route | None, arguments: Json) -> None:
        self.name = name
        self.server, self.tool = route.key if route else unknown_tool(name)
        self.size = 0
        """In bytes, once it has a digest."""
        self._has_route = route is not None
        self._arguments = arguments
        self._digests: dict[tuple[str, ...], str] = {}

    @property
    def digest(self) -> str:
        return self._digest(self.server, self.tool)

    def matches(self, earlier: EarlierCall) -> bool:
        is_same_name = earlier.name == self.name
        # Once a tool has left, only the earlier call knows where its name led.
        is_same_tool = (
            (earlier.server, earlier.tool) == (self.server, self.tool) if self._has_route else is_same_name
        )
        if earlier.digest == self.digest or (
            is_same_tool and earlier.digest == self._digest(earlier.server, earlier.tool)
        ):
            return True
        # Earlier releases stored a digest of the exposed name.
        return (is_same_tool or is_same_name) and earlier.digest == self._digest(earlier.name)

    def _digest(self, *names: str) -> str:
        if names not in self._digests:
            text = codec.encode([*names, _by_value(self._arguments)], sort_keys=True)
            self._digests[names], self.size = digest_of_text(text), len(text)
        return self._digests[names]


def _by_value(part: object) -> object:
    """In JSON, 10 and 10.0 are one number. As text, 1 and true stay two values."""
    if isinstance(part, dict):
        return {key: item if type(item) is str else _by_value(item) for key, item in part.items()}
    if isinstance(part, list):
        return list(map(_by_value, part))
    return int(part) if isinstance(part, float) and part.is_integer() else part
