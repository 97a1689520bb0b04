"""What the parts of a call share: how a step waits, and what it needs of the hub and the caller."""

from collections.abc import Callable, Generator
from typing import Any, Protocol, TypeVar

from trunkline.config.entries import Action
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.record import Json
from trunkline.hub.calls.gate import Gate
from trunkline.hub.calls.ledger_scope import LedgerScope
from trunkline.hub.roster import Roster, Route
from trunkline.interfaces.connection import ProgressListener
from trunkline.interfaces.outcome import Outcome

_Result = TypeVar("_Result")
Resume = Callable[[Any], None]
Steps = Generator[Callable[[Resume], object], Any, _Result]
"""To wait, it yields a function, which is given a callback for the answer."""


class CallListener(ProgressListener, Protocol):
    def ask_permission(self, options: list[PermissionOption]) -> None:
        """Put the call to the user, and pass their choice to `Call.settle`."""

    def finished(self, outcome: Outcome) -> None:
        """Called exactly once, perhaps from inside `Call.start`."""


class CallsHub(Protocol):
    """What a call needs of its hub."""

    roster: Roster
    gate: Gate
    ledger_scope: LedgerScope

    def rule_now(self, route: Route, arguments: Json) -> Action | None: ...

    def asks_by_arguments(self, route: Route, arguments: Json) -> bool: ...

    def why_held(self, name: str) -> str | None: ...

    def awaiting_login(self, name: str) -> Route | None: ...
