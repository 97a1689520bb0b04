"""What the config says of a tool or a call: whether it is offered, and what its rules say. No I/O."""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from trunkline.config.entries import Action, HostRule, Rule, ServerConfig, ServerEntry
from trunkline.config.oidc import GroupRules
from trunkline.events.record import Json
from trunkline.hub.naming import ToolKey, legal_name, wanted_name
from trunkline.interfaces.permissions import USE_KINDS, UseKind
from trunkline.text import head

RulesByFile = Sequence[Sequence[Rule]]

# With no rule, a call may or may not need permission.
_STRICTEST_FIRST: tuple[Action | None, ...] = ("deny", "ask", None, "allow")
GLOB = re.compile(r"[*?\[]")
# Only some fronts offer it, and the same rules serve them all.
_AGENT_TOOL: dict[ToolKey, Collection[str]] = {("engine", "agent"): ["agent"]}


def is_enabled(config: ServerConfig, tool: str) -> bool:
    wanted, unwanted = config.enabled_tools, config.disabled_tools
    is_wanted = wanted is None or any(fnmatchcase(tool, pattern) for pattern in wanted)
    return is_wanted and not any(fnmatchcase(tool, pattern) for pattern in unwanted)


def configured_name(server: str, config: ServerConfig, tool: str) -> str:
    """A tool's exposed name, before it is made legal, short and distinct."""
    override = config.overrides.get(tool)
    return wanted_name(_prefix(server, config), (override and override.name) or tool)


def strictest(actions: Iterable[Action | None]) -> Action | None:
    return min(actions, key=_STRICTEST_FIRST.index, default=None)


def rule_for(
    rules_by_file: RulesByFile, key: ToolKey, exposed: Collection[str] = (), arguments: Json | None = None
) -> Action | None:
    """Each file answers with its first rule that matches the original name, and the strictest answer wins.

    A `deny` or an `ask` before that rule counts too if it matches an `exposed` name. Without `arguments`,
    the answer is a `deny` only if every call would be denied.
    """
    original, answers = "__".join(key), list[Action]()
    for rules in rules_by_file:
        if isinstance(rules, GroupRules):
            by_group = (rule_for([it], key, exposed, arguments) for it in rules.by_group)
            answers += filter(None, [max(by_group, key=_STRICTEST_FIRST.index)])
            continue
        for rule in rules:
            if isinstance(rule, HostRule):
                if _covers(rule, key):
                    answers += [rule.action] if rule.action != "allow" else []
                    break
            elif fnmatchcase(original, rule.tool):
                if _fits(rule, arguments) or (arguments is None and rule.action != "deny"):
                    answers.append(rule.action)
                    break
            elif rule.tool and _restricts(rule, exposed) and _fits(rule, arguments):
                answers.append(rule.action)
    return strictest(answers)


def key_of(rules_by_file: RulesByFile) -> str:
    """The same for two sets of rules only if they answer alike."""
    return repr([it.by_group if isinstance(it, GroupRules) else it for it in rules_by_file])


def asks_by_arguments(
    rules_by_file: RulesByFile, key: ToolKey, exposed: Collection[str], arguments: Json
) -> bool:
    """Whether a rule singles this call out from others to the same tool."""
    lists = (
        it for file in rules_by_file for it in (file.by_group if isinstance(file, GroupRules) else [file])
    )
    by_arguments = ([rule for rule in rules if rule.args] for rules in lists)
    return any(rule_for([it], key, exposed, arguments) == "ask" for it in by_arguments)


def rule_for_use(
    rules_by_file: RulesByFile,
    kind: UseKind,
    matches: Callable[[str, Action], bool],
    may_match: Callable[[str], bool],
) -> tuple[Action | None, set[Action]]:
    """As `rule_for`, for an engine's own tool. The set has the restrictions that only may match, and ask."""
    answers, doubts = list[Action](), set[Action]()
    for rules in rules_by_file:
        if isinstance(rules, GroupRules):
            by_group = (rule_for_use([it], kind, matches, may_match) for it in rules.by_group)
            answer, own = max(by_group, key=lambda it: (_STRICTEST_FIRST.index(it[0]), "deny" not in it[1]))
            answers += filter(None, [answer])
            doubts |= own
            continue
        for rule in rules:
            if not (pattern := getattr(rule, kind)):
                continue
            if matches(pattern, rule.action):
                answers.append(rule.action)
                break
            if rule.action != "allow" and may_match(pattern):
                answers.append("ask")
                doubts.add(rule.action)
    return strictest(answers), doubts


def unmatched(
    rules_by_file: RulesByFile, tools: Mapping[ToolKey, Collection[str]], unlisted: Mapping[str, ServerEntry]
) -> Iterator[str]:
    """Describes each rule that covers none of `tools`, which are given with their exposed names.

    A rule is left out if it could be meant for one of the `unlisted` servers, whose tools are not known.
    """
    names = {"__".join(key): exposed for key, exposed in {**_AGENT_TOOL, **tools}.items()}
    for rule in (
        rule for rules in rules_by_file for rule in rules if rule.tool and not isinstance(rule, HostRule)
    ):
        if any(fnmatchcase(it, rule.tool) or _restricts(rule, exposed) for it, exposed in names.items()):
            continue
        if any(_could_cover(rule, *server) for server in unlisted.items()):
            continue
        meant = next((it for it, exposed in names.items() if _matches_any(rule, exposed)), None)
        hint = f": an allow needs the original name, such as {head(meant, 200)!r}" if meant else ""
        yield f"the {rule.action} rule for {rule.tool!r} matches no tool{hint}"


def _fits(rule: Rule, arguments: Json | None) -> bool:
    for path, glob in rule.args.items():
        found = [] if arguments is None else list(_values_at(path, arguments))
        fit = (_is_like(it, _as_text(glob), restricts=rule.action != "allow") for it in found)
        if not (found and (all(fit) if rule.action == "allow" else any(fit))):
            return False
    return True


def _values_at(path: str, value: object) -> Iterator[object]:
    """A name may itself have dots. A list on the way is what is found, since any item might be meant."""
    if isinstance(value, list):
        yield value
    elif isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        yield [value]  # Python's MCP SDK reads such a text as the object that it spells.
    elif isinstance(value, dict):
        for name, inner in value.items():
            if name == path:
                yield inner
            elif path.startswith(f"{name}."):
                yield from _values_at(path[len(name) + 1 :], inner)


def _is_like(value: object, glob: str, *, restricts: bool) -> bool:
    if isinstance(value, list | dict):
        return restricts
    text = _as_text(value)
    if ".." not in text or ".." in glob:
        return fnmatchcase(text, glob)
    # If it is a path, `docs/../key` is not in `docs/*`.
    fit = fnmatchcase(text, glob), fnmatchcase(posixpath.normpath(text), glob)
    return any(fit) if restricts else all(fit)


def _as_text(value: object) -> str:
    is_whole = isinstance(value, float) and value.is_integer()
    return value if isinstance(value, str) else json.dumps(value).removesuffix(".0" if is_whole else "")


def describe(rule: Rule) -> str:
    kind = next((it for it in USE_KINDS if getattr(rule, it)), "tool")
    return f"{rule.action} {kind} {head(getattr(rule, kind), 200)!r}"


def _covers(rule: HostRule, key: ToolKey) -> bool:
    """A host's rule may spell the tool as its model sees it, with `_` for what a provider refuses."""
    server, tool = key
    spellings = (f"{server}__{it}" for it in (tool, legal_name(tool)))
    return rule.server == server and any(fnmatchcase(it, rule.tool) for it in spellings)


def _restricts(rule: Rule, exposed: Collection[str]) -> bool:
    """An `allow` never goes by an exposed name, since a server without a prefix can take any it likes."""
    return rule.action != "allow" and _matches_any(rule, exposed)


def _matches_any(rule: Rule, names: Collection[str]) -> bool:
    return any(fnmatchcase(name, rule.tool) for name in names)


def _could_cover(rule: Rule, server: str, entry: ServerEntry) -> bool:
    fixed = GLOB.split(rule.tool, maxsplit=1)[0]
    prefixes = [server, _prefix(server, entry)] if isinstance(entry, ServerConfig) else [server]
    starts = [wanted_name(prefix, "") for prefix in prefixes]
    return any(fixed.startswith(it) or (fixed != rule.tool and it.startswith(fixed)) for it in starts)


def _prefix(server: str, config: ServerConfig) -> str:
    return server if config.prefix is None else config.prefix
