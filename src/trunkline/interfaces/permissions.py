"""How an engine adapter asks whether its engine may run a command, or edit or read a file."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

from trunkline.events.failure import GateOutcome
from trunkline.events.hub_parts import PermissionOption
from trunkline.events.record import Json

UseKind = Literal["command", "edit", "read"]
USE_KINDS: tuple[UseKind, ...] = ("command", "edit", "read")
Gated = Mapping[UseKind, Literal["always", "when_it_asks"]]
"""How often an engine lets the gateway decide. For a kind that is left out, it never does."""


class Use(Struct, frozen=True):
    """What a call to one of an engine's own tools would do. Each part must be allowed.

    A path is given as the engine would open it, absolute or from the project. Do not normalise it, since
    `link/..` is not `.`. An empty command or path stands for one that the engine did not name.
    """

    command: str | None = None
    """A line for a shell. Make one from a program and its arguments with `shlex.join`."""
    edits: Sequence[str] = ()
    """Written, made, removed or moved. A move gives both ends."""
    reads: Sequence[str] = ()
    engine_asks: bool = False
    """The engine would not go on by itself, so a read that no rule covers goes to the user too."""


class Permissions(Protocol):
    """The session's gate: its rules, its mode, the user's grants and the user."""

    def decide(self, use: Use) -> GateOutcome | None:
        """Asks nobody and records nothing. None means that `check` would ask."""

    def check(
        self,
        use: Use,
        call_id: str | None,
        on_decided: Callable[[GateOutcome], None],
        *,
        title: str | None = None,
        detail: str | None = None,
        acp: Json | None = None,
        options: list[PermissionOption] | None = None,
        on_chosen: Callable[[PermissionOption], None] | None = None,
    ) -> Callable[[], None]:
        """Decide, or ask the user. Returns a function that withdraws the question.

        `on_decided` is called exactly once, perhaps before this returns. `call_id` is the engine's own id of
        a call whose `tool_start` has been emitted, and that call's `tool_end` gets the outcome as its `gate`.
        What the user has allowed for a call that is still open is not asked again for that call, nor with no
        `call_id`. The keywords replace those fields of the `permission_request`.

        `on_chosen` hears, before `on_decided`, which of the engine's `options` the user chose, if any. Where
        `engine_asks`, the gateway may offer its own "always" in place of the engine's, and keeps that itself.
        """


class NoPermissions:
    """For an engine that is started outside a session, where nobody can allow anything."""

    def decide(self, use: Use) -> GateOutcome | None:
        return None

    def check(
        self, use: Use, call_id: str | None, on_decided: Callable[[GateOutcome], None], **shown: object
    ) -> Callable[[], None]:
        on_decided(GateOutcome(disposition="denied", origin="gateway", settlement="unreachable"))
        return lambda: None
