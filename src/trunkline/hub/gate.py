"""Decides whether a call may go ahead: by a rule, by the mode, by an earlier "always", or by asking."""

import logging
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal

from trunkline.config.entries import Action, Rule
from trunkline.events.failure import GateOutcome, Settlement
from trunkline.events.parts import ALLOW_ONCE, REJECT, PermissionOption
from trunkline.hub.roster import Route, digest_of
from trunkline.store.errors import StoreError
from trunkline.store.grants import Grant, Grants

log = logging.getLogger(__name__)

Mode = Literal["ask", "read_only", "allow_all"]

_STRICTEST_FIRST: tuple[Action, ...] = ("deny", "ask", "allow")
_ALWAYS_TOOL = "allow_always"
_ALWAYS_READ_ONLY = "allow_read_only"


@cache
def allowed(settlement: Settlement) -> GateOutcome:
    return GateOutcome(disposition="allowed", origin="gateway", settlement=settlement)


def denied(settlement: Settlement) -> GateOutcome:
    return GateOutcome(disposition="denied", origin="gateway", settlement=settlement)


class Gate:
    def __init__(self, grants: Grants, project: Path, *, asks: bool, client: str | None = None) -> None:
        """`asks` is whether a call that no rule covers needs permission."""
        self.mode: Mode = "ask"
        self._asks = asks
        self.rules_by_file: Sequence[Sequence[Rule]] = ()
        self._grants = grants
        self._project = project
        self._client = client

    def rule_for(self, server: str, tool: str) -> Action | None:
        """Each file answers with its first matching rule, and the strictest answer wins."""
        name = f"{server}__{tool}"
        answers = {
            next((rule.action for rule in rules if fnmatchcase(name, rule.tool)), None)
            for rules in self.rules_by_file
        }
        return next((action for action in _STRICTEST_FIRST if action in answers), None)

    def decide(self, route: Route, *, is_repeat: bool) -> GateOutcome | None:
        """None means that the user must be asked. A call `is_repeat` if it may have run already."""
        if route.rule == "deny":
            return denied("rule")
        if is_repeat:
            return None
        if route.rule == "allow" or (route.rule is None and not self._asks):
            return allowed("rule")
        by_mode = self.mode == "allow_all" or (
            self.mode == "read_only" and route.rule is None and route.hints("readOnlyHint")
        )
        return allowed("grant") if by_mode or self._is_granted(route) else None

    def options(self, route: Route, *, is_repeat: bool) -> list[PermissionOption]:
        if is_repeat:
            return [ALLOW_ONCE.model_copy(update={"name": "Run it again"}), REJECT]
        always = {_ALWAYS_TOOL: "Always allow this tool"}
        if route.hints("readOnlyHint"):
            always[_ALWAYS_READ_ONLY] = "Always allow this server's read-only tools"
        lasting = [
            PermissionOption(option_id=key, name=name, kind="allow_always") for key, name in always.items()
        ]
        return [ALLOW_ONCE, *lasting, REJECT]

    def remember(self, option: PermissionOption, route: Route, roster: Iterable[Route]) -> None:
        """Keep an "always". It covers the tools as they were when the user was asked, and no later ones."""
        if option.option_id == _ALWAYS_READ_ONLY:
            routes = [it for it in roster if it.member is route.member and it.hints("readOnlyHint")]
        elif option.option_id == _ALWAYS_TOOL:
            routes = [route]
        else:
            return
        try:
            self._grants.add(map(self._grant, routes))
        except StoreError as error:
            log.warning('"always allow" was not saved: %s', error)

    def _is_granted(self, route: Route) -> bool:
        try:
            return self._grants.has(self._grant(route).id)
        except StoreError:
            return False

    def _grant(self, route: Route) -> Grant:
        project, member = str(self._project.resolve()), route.member
        # The exposed name depends on the client, and a grant does not.
        covered = [
            project,
            member.server.target.identity,
            member.name,
            route.definition | {"name": route.tool},
            *filter(None, [self._client]),
        ]
        return Grant(digest_of(covered), project, member.name, route.tool)
