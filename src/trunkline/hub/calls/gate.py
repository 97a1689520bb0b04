"""Decides whether a call may go ahead: by a rule, by the mode, by an earlier "always", or by asking."""

import logging
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from trunkline.config.entries import Action
from trunkline.events.failure import GateOutcome, Settlement
from trunkline.events.hub_parts import ALLOW_ONCE, REJECT, PermissionOption
from trunkline.hub.roster import Route, digest_of
from trunkline.interfaces.errors import StoreError
from trunkline.interfaces.permissions import UseKind
from trunkline.redaction import REDACTOR
from trunkline.store.grants import Grant, Grants
from trunkline.text import visible

log = logging.getLogger(__name__)

Mode = Literal["ask", "read_only", "accept_edits", "allow_all"]

WHOLE_PROJECT = "**"

_ALWAYS = "allow_always"
_ALWAYS_READ_ONLY = "allow_read_only"


class Need(Struct, frozen=True):
    """One thing that an engine's own tool would do: a simple command, or an edit or a read of one path."""

    kind: UseKind
    subject: str
    """Tells it from others of its kind. Empty if the engine did not name it."""
    rule: Action | None
    scope: str | None
    """What an "always" would cover, if one may be offered."""
    is_hidden: bool
    """A rule might deny it, but that cannot be told."""


@cache
def allowed(settlement: Settlement) -> GateOutcome:
    return GateOutcome(disposition="allowed", origin="gateway", settlement=settlement)


def denied(settlement: Settlement) -> GateOutcome:
    return GateOutcome(disposition="denied", origin="gateway", settlement=settlement)


class Gate:
    def __init__(self, grants: Grants, project: Path, *, asks: bool, client: str | None = None) -> None:
        """`asks` is whether a call that no rule covers needs permission."""
        self.mode: Mode = "ask"
        self.mode_covers_commands = True
        """False while `allow_all` dates from a release in which it covered only MCP calls."""
        self.project = project
        self._asks = asks
        self._grants = grants
        self._client = client

    def decide(
        self, route: Route, rule: Action | None, *, is_repeat: bool, is_singled_out: bool
    ) -> GateOutcome | None:
        """None means that the user must be asked. A call `is_repeat` if it may have run already.

        It `is_singled_out` if a rule asks about its arguments. An "always" for the tool does not lift that.
        """
        if rule == "deny":
            return denied("rule")
        if is_repeat:
            return None
        if rule == "allow" or (rule is None and not self._asks):
            return allowed("rule")
        by_mode = self.mode == "allow_all" or (
            self.mode == "read_only" and rule is None and route.hints("readOnlyHint")
        )
        return allowed("grant") if by_mode or (not is_singled_out and self._has(self._grant(route))) else None

    def options(self, route: Route, *, is_repeat: bool, is_singled_out: bool) -> list[PermissionOption]:
        if is_repeat:
            return [replace(ALLOW_ONCE, name="Run it again"), REJECT]
        if is_singled_out:
            return [ALLOW_ONCE, REJECT]
        always = {_ALWAYS: "Always allow this tool"}
        if route.hints("readOnlyHint"):
            always[_ALWAYS_READ_ONLY] = "Always allow this server's read-only tools"
        lasting = [
            PermissionOption(option_id=key, name=name, kind="allow_always") for key, name in always.items()
        ]
        return [ALLOW_ONCE, *lasting, REJECT]

    def remember(self, option: PermissionOption, route: Route, roster: Iterable[Route]) -> None:
        """Keep an "always". It covers the tools as they were when the user was asked, and no later ones."""
        if option.option_id == _ALWAYS_READ_ONLY:
            routes = [it for it in roster if it.member == route.member and it.hints("readOnlyHint")]
        elif option.option_id == _ALWAYS:
            routes = [route]
        else:
            return
        self._save(map(self._grant, routes))

    def decide_needs(self, needs: Sequence[Need]) -> GateOutcome | list[Need]:
        """For an engine's own tool. A list is what the user must be asked about."""
        if any(it.rule == "deny" for it in needs):
            return denied("rule")
        left = [it for it in needs if it.rule != "allow" or it.is_hidden]
        if not left:
            return allowed("rule")
        return [it for it in left if not self._is_met(it)] or allowed("grant")

    def would_widen_mode(self, unmet: Sequence[Need]) -> bool:
        """Whether they wait only for the user to agree that `allow_all` covers commands."""
        return self.mode == "allow_all" and not any(it.is_hidden for it in unmet)

    def options_for(self, unmet: Sequence[Need]) -> list[PermissionOption]:
        if self.would_widen_mode(unmet):
            name = "Allow this and later commands (Allow all now covers commands)"  # Editors hide the title.
            return [replace(ALLOW_ONCE, name=name), REJECT]
        scopes = ", ".join(dict.fromkeys(map(_describe_scope, unmet)))
        if any(it.is_hidden or it.scope is None for it in unmet):
            return [ALLOW_ONCE, REJECT]
        name = f"Always allow {scopes}"
        return [ALLOW_ONCE, PermissionOption(option_id=_ALWAYS, name=name, kind="allow_always"), REJECT]

    def remember_needs(self, option: PermissionOption, unmet: Sequence[Need]) -> None:
        if option.option_id == _ALWAYS:
            self._save(map(self._grant_of_scope, unmet))

    def _is_met(self, need: Need) -> bool:
        if need.is_hidden:
            return False
        if self.mode == "allow_all" and (need.kind != "command" or self.mode_covers_commands):
            return True
        if self.mode == "accept_edits" and (need.kind, need.scope) == ("edit", WHOLE_PROJECT):
            return True
        return need.scope is not None and self._has(self._grant_of_scope(need))

    def _save(self, grants: Iterable[Grant]) -> None:
        try:
            self._grants.add(grants)
        except StoreError as error:
            log.warning('"always allow" was not saved: %s', error)

    def _has(self, grant: Grant) -> bool:
        try:
            return self._grants.has(grant.id)
        except StoreError:
            return False

    def _grant(self, route: Route) -> Grant:
        project, member = str(self.project.resolve()), route.member
        # The exposed name depends on the client, and a grant does not.
        covered = [
            project,
            member.server.target.identity,
            member.name,
            route.definition | {"name": route.tool},
            *filter(None, [self._client]),
        ]
        return Grant(digest_of(covered), project, member.name, route.tool)

    def _grant_of_scope(self, need: Need) -> Grant:
        project = str(self.project.resolve())
        covered = [project, need.kind, need.scope, self._client]
        return Grant(digest_of(covered), project, "", REDACTOR.text(f"{need.kind} {need.scope}"))


def _describe_scope(need: Need) -> str:
    if need.kind != "command" and need.scope == WHOLE_PROJECT:
        return f"{need.kind}s in this project"
    scope = visible(need.scope or "")
    return f"`{scope}`" if need.kind == "command" else f"{need.kind}s of {scope}"
