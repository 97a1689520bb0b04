"""What a host does for its servers that would be lost behind one entry."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from trunkline.config.entries import BrokenServer, RefusedServer
from trunkline.config.hosts import known
from trunkline.config.hosts.confinement import confinement
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.launch import wrap_in
from trunkline.config.hosts.originals import Originals, is_same_file
from trunkline.config.hosts.permissions import Origin
from trunkline.config.hosts.restrictions import Layers, Subject, rulings
from trunkline.config.hosts.tables import Table, items, table
from trunkline.config.model import Config
from trunkline.config.syntax import read_text

_LAUNCH_KEYS = {"command", "args", "url", "cwd", "env", "environment", "env_vars"}
# Each has the host do something for a server that a gateway does not.
_HOSTS_OWN_WORK = ("authProviderType", "targetAudience", "targetServiceAccount")
_FRONT_MATTER = re.compile(r"\s*---(.*?)^---", re.DOTALL | re.MULTILINE)
# Neither restricts anything: a skill's `allowed-tools` only spares a question.
_HARMLESS_KEYS = re.compile(r"^(description|allowed-tools):.*(\n[ \t-].*)*", re.MULTILINE)


def obstacles(
    originals: Originals, config: Config, moving: Mapping[str, Table], entry: Table
) -> Iterator[str]:
    host = originals.host
    for name, server in config.servers.items():
        origin = config.origins[name]
        is_moving = originals.find(name, origin).keys() & moving.keys()
        if isinstance(server, RefusedServer) or (isinstance(server, BrokenServer) and is_moving):
            yield server.reason
        elif not is_same_file(origin.path, originals.path) and _is_read_by(host, origin.path):
            yield f"{host.title} starts the servers of {origin.path} itself. Name that file with --file too."
        elif is_moving and wrap_in(origin.entry):
            yield (
                f"The server {name!r} is wrapped, so each call would be recorded and asked about twice. "
                f"Unwrap it first, with `trunkline setup {host.name} --undo --write`."
            )
    front_matters = dict(_front_matters(originals)) if moving else {}
    for name, original in moving.items():
        if name not in config.servers and (reason := confinement(original)):
            yield f"The server {name!r} cannot move, since {reason}."
        for key in (it for it in _HOSTS_OWN_WORK if it in original):
            yield f"Only {host.title} can use the {key} of {name!r}."
        parts = [table(it, host.table, name) for it in originals.settings.layers() if host.merges_by_key]
        if sum(bool(it.keys() & _LAUNCH_KEYS) for it in parts) > 1:
            yield f"Two of {host.title}'s files say how to start {name!r}. Put that in one of them."
        yield from _hooks(originals, name)
        yield from _agents(originals, name)
        yield from _agent_files(host, front_matters, name)
    if moving and _shuts_us_out(originals, entry):
        yield f"{host.title}'s settings do not let it use a server called 'trunkline'. Allow that first."


def _is_read_by(host: Host, file: Path) -> bool:
    return any(is_same_file(file, it) for it in (host.default_file(), *map(Path, host.project_files)))


def _shuts_us_out(originals: Originals, entry: Table) -> bool:
    origin = Origin(originals.path, originals.host, entry)
    lists = originals.settings.rules_for("trunkline", {}, origin)
    denies_all = any((it[0].tool, it[0].action) == ("trunkline__*", "deny") for it in lists)
    return denies_all or originals.settings.is_off("trunkline", origin)


def _hooks(originals: Originals, server: str) -> Iterator[str]:
    """A hook may be what refuses a call, and it goes by the tool's name."""
    host = originals.host
    if not (prefix := host.name_of(server, "")):
        return
    named = re.compile(rf"mcp_(?!_?trunkline_)(.*[\W_])?{re.escape(server)}(?![^\W_])")
    for document in originals.settings.layers():
        for event in (hooks := table(document, "hooks")):
            for matcher in (it for hook in items(hooks, event, dict) for it in items(hook, "matcher")):
                if named.search(matcher) and "trunkline" not in matcher:
                    yield (
                        f"The {event} hook for {matcher!r} would no longer match the tools that begin with "
                        f"{prefix}. Make it match {host.name_of('trunkline', server)}__ too."
                    )


def _agents(originals: Originals, server: str) -> Iterator[str]:
    """A gateway cannot tell which of opencode's agents is calling."""
    host, documents = originals.host, originals.settings.layers()
    if host is not known.OPENCODE:
        return
    usual = rulings(host, Layers(documents), Subject(server, is_hosts=False))
    for agent in dict.fromkeys(it for document in documents for it in table(document, "agent")):
        layers = Layers([*documents, {"default_agent": agent}])
        own = rulings(host, layers, Subject(server, is_hosts=False))
        restricts = any(it not in usual and it[1] != "allow" for it in own)
        if restricts and not any(
            it.startswith(server) for it, _ in rulings(host, layers, Subject("trunkline", is_hosts=False))
        ):
            yield f"The agent {agent!r} has rules for {server!r}. Repeat them for trunkline_{server}__."


def _front_matters(originals: Originals) -> Iterator[tuple[Path, str]]:
    for file in originals.settings.agent_files():
        if front := _FRONT_MATTER.match(read_text(file)):
            yield file, _HARMLESS_KEYS.sub("", front[1])


def _agent_files(host: Host, front_matters: Mapping[Path, str], server: str) -> Iterator[str]:
    """The front matter of a subagent or a skill goes by the tools' names too."""
    old, new = host.name_of(server, "") or "", f"{host.name_of('trunkline', server)}__"
    named = re.compile(rf"(?<![\w-])({re.escape(old)}|{re.escape(old.removesuffix('__'))}(?![\w-]))")
    for file, settings in front_matters.items():
        if named.search(settings) and new not in settings:
            yield f"{file} names tools of {server!r}, which would begin with {new}. Add those names too."
