"""Works out how the host will start a wrapped entry, and whether it has been allowed to."""

import os
from pathlib import Path

from trunkline.cli.setup.remembering import EntryStart
from trunkline.cli.setup.wrapping.places import ServerPlace
from trunkline.config.errors import ConfigError
from trunkline.config.hosts import known
from trunkline.config.hosts.host import Host
from trunkline.config.hosts.launch import words_of
from trunkline.config.hosts.permissions import HostSettings, Origin
from trunkline.config.hosts.recognition import claude_project
from trunkline.config.hosts.references import in_our_spelling
from trunkline.config.hosts.tables import Table, items, merged, table
from trunkline.config.siblings import Siblings
from trunkline.config.syntax import read_env_file
from trunkline.config.variables import Variables


def start_of(host: Host, place: ServerPlace, name: str, settings: HostSettings) -> EntryStart:
    """Raises ConfigError with the reason why it is not to be started now."""
    entry, here = place.servers[name], Path.cwd()
    if entry.get("disabled") or entry.get("enabled") is False:
        raise ConfigError("it is switched off")
    if settings.is_off(name, Origin(place.file.path, host, entry)):
        raise ConfigError("it is switched off")
    if place.project and not place.is_projects_file and not here.is_relative_to(place.project):
        raise ConfigError("it is another project's")
    has_trust = is_trusted(host, place.project or here)
    if place.is_projects_file and not (has_trust and _is_approved(host, place.project or here, name)):
        raise ConfigError(f"it is a project's, and {host.title} is not known to have your approval for it")
    if host.merges_by_key:
        # `settings` is from before the edit, so it lacks the variables that wrapping has added.
        launch = {key: entry[key] for key in ("command", "args") if key in entry}
        entry = merged([entry, settings.entry(name)]) | launch
    # Even the user's own `npx x` or `python -m x` runs what it finds in its folder.
    return as_host_starts(host, name, entry, place, place.project or (here if has_trust else Path.home()))


def is_trusted(host: Host, project: Path) -> bool:
    """Only the user's own file counts: a repository can hold any other."""
    recorded = claude_project(Siblings().read(host.default_file()), project)
    return recorded.get("hasTrustDialogAccepted") is True or recorded.get("trust_level") == "trusted"


def _is_approved(host: Host, project: Path, name: str) -> bool:
    if host is not known.CLAUDE_CODE:
        return True
    read = Siblings().read
    layers = [
        claude_project(read(host.default_file()), project),
        read(known.claude_folder() / "settings.json"),
        read(project / ".claude/settings.local.json"),
    ]
    return any(
        it.get("enableAllProjectMcpServers") is True or name in items(it, "enabledMcpjsonServers")
        for it in layers
    )


def as_host_starts(host: Host, name: str, entry: Table, place: ServerPlace, folder: Path) -> EntryStart:
    entry = in_our_spelling(host, entry, place.file.path.parent)
    variables = Variables(folder, folder=place.file.path.parent)
    words, cwd = words_of(entry), next(iter(items(entry, "cwd")), ".")
    own = {key: str(it) for key, it in (table(entry, host.env_key) or table(entry, "command", "env")).items()}
    if host.reference:
        own = {key: variables.expand_env_value(it) for key, it in own.items()}
        words, cwd = [variables.expand_argument(it, own) for it in words], variables.expand(cwd)
    env = host.environment.given(os.environ)
    env |= {it: os.environ[it] for it in items(entry, host.environment.names_key or "") if it in os.environ}
    for env_file in items(entry, "envFile"):
        env |= read_env_file(env_file, variables)
    return EntryStart(name, words, env | own, folder / os.path.expanduser(cwd))
