"""What the user is told of each mode, and of what an engine leaves outside the modes and the rules."""

from collections.abc import Collection, Iterator

from trunkline.events.parts import MODE, Choice, Option
from trunkline.hub.calls.gate import Mode
from trunkline.hub.rules import RulesByFile, describe
from trunkline.interfaces.permissions import USE_KINDS, Gated, UseKind

_MOST_NAMED = 10
MODES: dict[Mode, tuple[str, str]] = {
    "ask": ("Ask", 'Ask before each MCP call, edit and command that no rule or "always" allows.'),
    "read_only": (
        "Allow read-only",
        "Allow the MCP tools that their server marks read-only, and ask for the rest.",
    ),
    "accept_edits": (
        "Accept edits",
        "Allow edits inside the project, except to .git and to settings, and ask for the rest.",
    ),
    "allow_all": ("Allow all", "Allow every MCP call, edit and command that no rule denies."),
}


def option(gated: Gated) -> Option:
    limits = [*_gaps(gated, ("command", "edit")), "Nothing here is a sandbox."]
    choices = [
        Choice(value=key, name=name, description=" ".join([what, *limits]))
        for key, (name, what) in MODES.items()
    ]
    return Option(id=MODE, name="Permission", category="mode", value="ask", choices=choices)


def unbound_rules(rules_by_file: RulesByFile, gated: Gated) -> str | None:
    """Names the restrictions that the engine can get past."""
    kinds = [it for it in USE_KINDS if gated.get(it) != "always"]
    loose = [
        (kind, describe(rule))
        for rules in rules_by_file
        for rule in rules
        for kind in kinds
        if rule.action != "allow" and getattr(rule, kind)
    ]
    if not loose:
        return None
    names = list(dict.fromkeys(name for _, name in loose))
    more = f", and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    gaps = " ".join(_gaps(gated, {kind for kind, _ in loose}))
    return f"{gaps} So it cannot be held to these rules: {', '.join(names[:_MOST_NAMED])}{more}."


def _gaps(gated: Gated, kinds: Collection[UseKind]) -> Iterator[str]:
    for how, gap in (("when_it_asks", "are covered only when it asks"), (None, "are not covered")):
        if its := [f"{it}s" for it in USE_KINDS if it in kinds and gated.get(it) == how]:
            yield f"This engine's own {' and '.join(its).replace(' and ', ', ', len(its) - 2)} {gap}."
