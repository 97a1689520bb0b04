"""The files and terminals that a client can lend to an engine. ACP is the only dialect that has them."""

from collections.abc import Callable
from typing import Protocol

from trunkline.events.record import Json
from trunkline.wire.rpc import Reply, Sent


class Editor(Protocol):
    @property
    def capabilities(self) -> Json:
        """The `fs` and `terminal` keys of its ACP `clientCapabilities`."""

    def request(self, method: str, params: Json, on_reply: Callable[[Reply], None]) -> Sent:
        """An `fs/*` or `terminal/*` request. `params` has the gateway's own `sessionId`."""

    def cancel(self, sent: Sent) -> None:
        """The request is still answered."""
