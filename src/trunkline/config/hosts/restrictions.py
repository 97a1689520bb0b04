"""Translates each host's restrictions on one server into rules. No I/O.

Each function raises ConfigError for a restriction that no rule can express.
"""

import glob
import re
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct, field

from trunkline.config.entries import Action
from trunkline.config.errors import ConfigError
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.tables import Table, items, merged, table

Ruling = tuple[str, Action]
"""A glob on a server's own tool names. The first match decides, and `allow` only makes an exception."""

_ACTIONS: Mapping[str, Action] = {
    "deny": "deny",
    "ask": "ask",
    "ask_user": "ask",
    "confirm": "ask",
    "allow": "allow",
}
# Where Gemini CLI ranks its settings among the user's policies, which go from 0 to 999.
_GEMINI_SETTINGS: tuple[tuple[str, Action, int], ...] = (
    ("exclude", "deny", 400),
    ("confirmationRequired", "ask", 350),
)


class Subject(Struct, frozen=True):
    """A server, as a host's rules know it."""

    name: str
    is_hosts: bool = True
    """If another file defines it, only the rules that name it count."""


class Layers(Struct, frozen=True):
    settings: list[Table]
    """Later ones win."""
    policies: list[tuple[int, Table]] = field(default_factory=list)
    """Gemini CLI's rules, each with what its folder adds to its priority."""


def rulings(host: Host, layers: Layers, server: Subject) -> list[Ruling]:
    translate = _TRANSLATORS.get(host.name)
    return list(translate(layers, server)) if translate else []


def approvals(entry: Table) -> list[Ruling]:
    """Codex's, which are in the entry. `writes` asks about every tool, since a rule knows only names."""

    def action(mode: Any) -> Action:
        return "allow" if mode in (None, "auto", "approve") else "ask"

    modes = {name: table(it).get("approval_mode") for name, it in table(entry, "tools").items()}
    by_tool = [(glob.escape(name), action(mode)) for name, mode in modes.items() if mode is not None]
    return [*by_tool, ("*", action(entry.get("default_tools_approval_mode")))]


def _claude_code(layers: Layers, server: Subject) -> Iterator[Ruling]:
    prefix = _prefix(known.CLAUDE_CODE, _legal(server.name))
    for action in ("deny", "ask"):
        for settings in layers.settings:
            for written in items(table(settings, "permissions"), action):
                name, _, condition = written.strip().partition("(")
                tools = _tools(name + "__*" if name + "__" == prefix else name, prefix, server)
                if tools and action == "deny" and condition not in ("", ")", "*)"):
                    raise ConfigError(f"its host denies {name} for some arguments only")
                yield from ((tool, _ACTIONS[action]) for tool in tools)


def _zed(layers: Layers, server: Subject) -> Iterator[Ruling]:
    agent = merged(table(it, "agent") for it in layers.settings)
    profile = table(agent, "profiles", str(agent.get("default_profile", "write")))
    switches = table(profile, "context_servers", server.name, "tools")
    yield from ((glob.escape(tool), "deny") for tool, is_on in switches.items() if is_on is False)
    permissions, prefix = table(agent, "tool_permissions"), _prefix(known.ZED, server.name)
    for name, setting in table(permissions, "tools").items():
        if name.startswith(prefix) and (word := table(setting).get("default")) is not None:
            yield glob.escape(name.removeprefix(prefix)), _action(word, name)
    if server.is_hosts and (word := permissions.get("default")) is not None:
        yield "*", _action(word, "tool_permissions")


def _opencode(layers: Layers, server: Subject) -> Iterator[Ruling]:
    """Its last matching rule decides."""
    settings, written = merged(layers.settings), list[tuple[str, Any]]()
    for scope in (settings, table(settings, "agent", str(settings.get("default_agent", "build")))):
        switches = {name: "allow" if is_on else "deny" for name, is_on in table(scope, "tools").items()}
        permission = scope.get("permission")
        written += (
            switches | ({"*": permission} if isinstance(permission, str) else table(permission))
        ).items()
    for name, setting in reversed(written):
        # A table is by argument, and that of an MCP call is always "*".
        by_argument = setting if isinstance(setting, dict) else {"*": setting}
        words = [word for pattern, word in by_argument.items() if fnmatchcase("*", pattern)]
        for tool in _tools(name, _prefix(known.OPENCODE, _legal(server.name)), server) if words else ():
            yield tool, _action(words[-1], name)


def _gemini(layers: Layers, server: Subject) -> Iterator[Ruling]:
    """Its rule with the highest priority decides."""
    ranked = [
        (priority, {"toolName": items(table(settings, "tools"), key), "decision": action})
        for settings in layers.settings
        for key, action, priority in _GEMINI_SETTINGS
    ]
    ranked += [(tier + sum(items(rule, "priority", int)), rule) for tier, rule in layers.policies]
    for _, rule in sorted(ranked, key=lambda it: (-it[0], it[1].get("decision") != "deny")):
        tools = _gemini_tools(rule, server)
        if not tools or rule.keys() & {"subagent", "commandPrefix", "commandRegex"}:
            continue
        action, modes = _action(rule.get("decision"), "a policy"), items(rule, "modes")
        conditions = sorted(rule.keys() & {"argsPattern", "toolAnnotations"})
        if modes == ["plan"] or (action == "allow" and (conditions or (modes and "default" not in modes))):
            continue
        if action == "deny" and conditions:
            raise ConfigError(f"a policy of its host denies some calls by {conditions[0]}")
        yield from ((tool, action) for tool in tools)


def _gemini_tools(rule: Table, server: Subject) -> list[str]:
    prefix = _prefix(known.GEMINI, re.sub(r"[^\w.:-]", "_", server.name, flags=re.ASCII))
    names, owner = items(rule, "toolName") if "toolName" in rule else ["*"], rule.get("mcpName")
    if owner == server.name or (owner == "*" and server.is_hosts):
        return [name.removeprefix(prefix) for name in names]
    return [tool for name in names for tool in _tools(name, prefix, server)] if owner is None else []


_TRANSLATORS = {
    known.CLAUDE_CODE.name: _claude_code,
    known.ZED.name: _zed,
    known.OPENCODE.name: _opencode,
    known.GEMINI.name: _gemini,
}


def _action(word: Any, setting: str) -> Action:
    if not isinstance(word, str) or word not in _ACTIONS:
        raise ConfigError(f"its host's setting for {setting} is not one that Trunkline knows")
    return _ACTIONS[word]


def _legal(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)


def _prefix(host: Host, server: str) -> str:
    return host.name_of(server, "") or ""


def _tools(pattern: str, prefix: str, server: Subject) -> list[str]:
    """The globs for what may follow `prefix` in a name that matches `pattern`, which has `*` and `?`."""
    if not (server.is_hosts or pattern.startswith(prefix)):
        return []
    rests = {re.sub(r"\*+", "*", pattern)}
    for letter in prefix:
        starred = {it for it in rests if it.startswith("*")}
        rests |= {it[1:] for it in starred}
        rests = starred | {it[1:] for it in rests - starred if it[:1] in (letter, "?")}
    return ["*"] if "*" in rests else sorted(it.replace("[", "[[]") for it in rests if it)
