"""Decides whether a call may go ahead: by a rule, by an earlier "always", or by asking."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from trunkline.config.entries import Action, Rule
from trunkline.events.failure import GateOutcome, Settlement
from trunkline.events.parts import ALLOW_ONCE, REJECT, PermissionOption
from trunkline.hub.roster import Route

_STRICTEST_FIRST: tuple[Action, ...] = ("deny", "ask", "allow")
_ALWAYS_TOOL = "allow_always"
_ALWAYS_READ_ONLY = "allow_read_only"

Grants = set[tuple[Path, tuple[str, ...], str]]
"""Each is a project, a server's command or URL, and a tool's fingerprint. A changed tool loses it."""


def allowed(settlement: Settlement) -> GateOutcome:
    return GateOutcome(disposition="allowed", origin="gateway", settlement=settlement)


def denied(settlement: Settlement) -> GateOutcome:
    return GateOutcome(disposition="denied", origin="gateway", settlement=settlement)


class Gate:
    def __init__(
        self, rules_by_file: Sequence[Sequence[Rule]], grants: Grants, project: Path, *, asks: bool
    ) -> None:
        """`asks` is whether a call that no rule covers needs permission."""
        self._asks = asks
        self._rules_by_file = rules_by_file
        self._grants = grants
        self._project = project

    def rule_for(self, server: str, tool: str) -> Action | None:
        """Each file answers with its first matching rule, and the strictest answer wins."""
        name = f"{server}__{tool}"
        answers = {
            next((rule.action for rule in rules if fnmatchcase(name, rule.tool)), None)
            for rules in self._rules_by_file
        }
        return next((action for action in _STRICTEST_FIRST if action in answers), None)

    def decide(self, route: Route) -> GateOutcome | None:
        """None means that the user must be asked."""
        if route.rule == "deny":
            return denied("rule")
        if route.rule == "allow" or (route.rule is None and not self._asks):
            return allowed("rule")
        return allowed("grant") if self._grant(route) in self._grants else None

    def options(self, route: Route) -> list[PermissionOption]:
        always = {_ALWAYS_TOOL: "Always allow this tool"}
        if route.hints("readOnlyHint"):
            always[_ALWAYS_READ_ONLY] = "Always allow this server's read-only tools"
        lasting = [
            PermissionOption(option_id=key, name=name, kind="allow_always") for key, name in always.items()
        ]
        return [ALLOW_ONCE, *lasting, REJECT]

    def remember(self, option: PermissionOption, route: Route, roster: Iterable[Route]) -> None:
        """Keep an "always". It covers the tools as they were when the user was asked, and no later ones."""
        if option.option_id == _ALWAYS_TOOL:
            self._grants.add(self._grant(route))
        elif option.option_id == _ALWAYS_READ_ONLY:
            siblings = (other for other in roster if other.member is route.member)
            self._grants.update(self._grant(other) for other in siblings if other.hints("readOnlyHint"))

    def _grant(self, route: Route) -> tuple[Path, tuple[str, ...], str]:
        return self._project, route.member.server.target.identity, route.fingerprint
