"""Plans the merged entry and the edits around it. Nothing is written here."""

import hashlib
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import Struct, field

from trunkline.cli.setup.earlier import changed_environment
from trunkline.cli.setup.editing.files import SettingsFile
from trunkline.cli.setup.first_wait import extend_first_wait
from trunkline.cli.setup.merging.approvals import Approvals
from trunkline.cli.setup.merging.obstacles import obstacles
from trunkline.cli.setup.merging.variables import forwarding, withheld_variables
from trunkline.config.entries import ServerConfig
from trunkline.config.errors import ConfigError
from trunkline.config.folders import config_folder
from trunkline.config.hosts.host import Host, Keys
from trunkline.config.hosts.launch import our_words, words_of
from trunkline.config.hosts.moved import MOVED_SERVERS, is_on, moved_file, server_tables
from trunkline.config.hosts.originals import HOST_FILE, Originals, is_same_file
from trunkline.config.hosts.tables import Table, items, merged, table
from trunkline.config.hosts.twins import running_twice
from trunkline.config.live import merge_documents, read_documents
from trunkline.config.model import Config
from trunkline.config.servers.reading import SETUP_MARK
from trunkline.config.siblings import Siblings
from trunkline.interfaces.line_engine import flag_value

_MARGIN_SEC = 30  # The gateway's deadline must come first, since only its answer has a verdict.


class EntryPlan(Struct, frozen=True):
    entry: Table
    """All that an entry needs if it is added by hand."""
    files: list[SettingsFile] = field(default_factory=list)
    """In the order in which to write them, so that no server is ever in none."""
    switched_off: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    approvals: Approvals | None = None
    """None if there are no servers."""


def plan_merge(host: Host, path: Path, entry: Table, configs: Sequence[Path]) -> EntryPlan:
    """Raises ConfigError for whatever cannot be carried over."""
    file, place = SettingsFile(path), host.place_in(path)
    earlier = table(file.original, *place)
    own = {SETUP_MARK: host.name, HOST_FILE: str(path)}
    documents = read_documents(configs)
    with changed_environment({HOST_FILE: None}):
        configured = merge_documents(documents)
    with changed_environment({**own, MOVED_SERVERS: None}):
        config = merge_documents(documents)
    for each in (configured, config):  # One that was written by hand has no mark yet.
        if (origin := each.origins.get(place[-1])) and is_same_file(origin.path, path):
            each.servers.pop(place[-1], None)
    originals = Originals(host, path, Siblings())
    is_own_config = any(is_same_file(it, path) for it in configs)
    places = list(_places_of_originals(originals, config, file.original, is_own_config))
    moving = {it[-1]: table(file.original, *it) for it in places}

    if reasons := list(dict.fromkeys(obstacles(originals, config, moving, entry))):
        raise ConfigError("\n  ".join(["Nothing was changed. Mend this, or use --wrap instead:", *reasons]))
    approvals = Approvals(originals, config)
    approvals.check(earlier, moving)
    names = withheld_variables(host, config, documents, earlier)
    forwarded = forwarding(host, names, earlier)
    longest_name = int(flag_value(words_of(entry), "--max-name-length") or config.max_name_length)
    waits = _waits(host, config, earlier)
    entry = merged(
        [entry, {host.env_key: own}, forwarded or {}, waits, approvals.for_entry(earlier, longest_name)]
    )

    file.merge(place, entry)
    files = [*_switch_off(host, file, places), file, *approvals.claudes_files(path)]
    notes = [
        f"{it} stays off, as it is in {host.title}." for it in configured.servers if it not in config.servers
    ]
    notes += [
        f"{host.title} starts {name} from {other} too. Switch it off there, or it runs twice."
        for name, other in running_twice(host, path, config)
        if not is_same_file(other, path)
    ]
    notes += [
        f"No server of this config stands for {it}, which setup switched off. --undo brings it back."
        for it in _abandoned(originals, config, file.original)
    ]
    if config.servers and not host.awaited:
        extend_first_wait(host, files, len(config.servers))
    if forwarded is None:
        notes.append(f"{host.title} cannot pass on {', '.join(names)}. Set each in the entry's env.")
    return EntryPlan(entry, files, list(moving), notes, approvals if config.servers else None)


def _places_of_originals(
    originals: Originals, config: Config, document: Table, is_own: bool
) -> Iterator[Keys]:
    """Of the entries that the host would run beside the gateway's copies."""
    host, path = originals.host, originals.path
    served = {
        key: it for name in config.servers for key, it in originals.find(name, config.origins[name]).items()
    }
    for keys in server_tables(host, path, document):
        for name, entry in table(document, *keys).items():
            if not isinstance(entry, dict) or not is_on(entry):
                continue
            if is_own:
                # What is off only in this project, or is another project's, is served elsewhere.
                is_served = name != "trunkline" and our_words(words_of(entry))[:1] != ["mcp"]
            else:
                is_served = served.get(name) == entry
            if is_served:
                yield *keys, name


def _abandoned(originals: Originals, config: Config, document: Table) -> list[str]:
    host, path = originals.host, originals.path
    moved = (
        table(Siblings().read(file), *host.servers_in(path))
        if (file := moved_file(host, path, document))
        else {}
    )
    served = {it for name, origin in config.origins.items() for it in originals.find(name, origin)}
    return [it for it in moved if it not in served]


def _switch_off(host: Host, file: SettingsFile, places: list[Keys]) -> Iterator[SettingsFile]:
    if not places:
        return
    digest = hashlib.sha256(os.fsencode(os.path.realpath(file.path))).hexdigest()[:8]
    usual = config_folder().absolute() / "moved" / f"{host.name}-{digest}.json"
    named = moved_file(host, file.path, file.original)
    # A project's file may be a stranger's, and name any file.
    if named not in (None, usual) and not is_same_file(file.path, host.default_file()):
        raise ConfigError(
            f"Nothing was changed. {file.path} keeps moved servers in {named}, which is not setup's "
            f"place for them. Copy back any that you need, and remove {MOVED_SERVERS} from the entry."
        )
    moved = SettingsFile(named or usual)
    if not named:  # What an earlier entry left there may have been deleted since.
        moved.settings.clear()
    for *keys, name in places:
        entries = table(file.settings, *keys)
        if host.off_switch:
            key, off = host.off_switch
            entries[name][key], kept = off, {key: not off}
        else:
            kept = entries.pop(name)
        table(moved.settings, *keys).pop(name, None)
        moved.merge([*keys, name], kept)
    file.merge(host.place_in(file.path), {host.env_key: {MOVED_SERVERS: str(moved.path)}})
    yield moved


def _waits(host: Host, config: Config, earlier: Table) -> Table:
    """A longer one that the entry has already stays."""
    servers = [it for it in config.servers.values() if isinstance(it, ServerConfig)] or [ServerConfig()]
    start = max(config.limits.start_wait_sec, *(it.startup_timeout_sec for it in servers))
    keys = {key: earlier.get(key, value) for key, value in host.awaited.items()}
    for wait, seconds in ((host.start, start), (host.call, max(it.tool_timeout_sec for it in servers))):
        if wait.key:
            wanted = math.ceil(max(seconds + _MARGIN_SEC, wait.seconds or 0) * wait.per_second)
            present = [it for kind in (int, float) for it in items(earlier, wait.key, kind)]
            keys[wait.key] = max(*present, wanted, keys.get(wait.key, 0))
    return keys
