"""Takes what is sound from a broken edit, so that one mistake does not hold up a restriction beside it."""

from collections.abc import Callable
from typing import Any

from trunkline.config.entries import BrokenServer, RefusedServer, Rule, ServerConfig
from trunkline.config.errors import ConfigError
from trunkline.config.files import ConfigFile, merge_document, read_client
from trunkline.config.hosts.tables import table
from trunkline.config.model import Config, Documents
from trunkline.config.oidc import read_group, read_oidc
from trunkline.config.servers.wrap import WRAP_DEFAULTS
from trunkline.config.siblings import Siblings
from trunkline.validation import Invalid

_Document = dict[str, Any]


def keep_usable_servers(old: Config, new: Config, wrapped: str | None) -> list[str]:
    """Puts back into `new` each entry that the edit broke. Returns the reasons. A wrap may have had none."""
    reasons = []
    earlier = old.servers if wrapped is None else {wrapped: WRAP_DEFAULTS, **old.servers}
    for name, entry in new.servers.items():
        if isinstance(entry, RefusedServer):  # That is a restriction, not a mistake.
            continue
        if isinstance(entry, BrokenServer) and isinstance(usable := earlier.get(name), ServerConfig):
            new.servers[name] = usable
            reasons.append(entry.reason)
    return reasons


def salvage(documents: Documents, last_good: Documents, siblings: Siblings) -> tuple[Config, Documents]:
    """Each broken setting or entry is as in `last_good`. Raises ConfigError if even that does not help."""
    config, sound = Config(siblings=siblings), {}
    for path, edited in documents.items():
        old, misfits = last_good.get(path, {}), _misfits(edited) | {"store", "audit"}
        document = sound[path] = {key: value for key, value in edited.items() if key not in misfits}
        document |= {key: old[key] for key in misfits if key in old}
        if isinstance(clients := document.get("clients"), dict):
            document["clients"] = _sound_clients(clients, old.get("clients"), config)
        if document.get("oidc") is not None and not _is_sound(read_oidc, document["oidc"]):
            document["oidc"] = old.get("oidc")
        if isinstance(groups := document.get("groups"), dict):
            document["groups"] = _sound_groups(groups, table(old, "groups"))
        merge_document(config, path, document)
        if "rules" in misfits:  # As a file of their own, they can loosen nothing.
            config.rules_by_file.append(_new_restrictions(edited["rules"], old.get("rules")))
    return config, sound


def _misfits(document: _Document) -> set[str]:
    try:
        ConfigFile.parse(document)
    except Invalid as error:
        return error.keys
    return set()


def _sound_clients(edited: _Document, last_good: Any, earlier: Config) -> _Document:
    """Of two with one token, the one that had it before keeps it."""
    old = last_good if isinstance(last_good, dict) else {}
    owners = {it.token_digest: it.name for it in earlier.clients.values()}
    sound = {}
    for name in sorted(edited, key=lambda name: edited[name] != old.get(name)):
        for entry in (edited[name], old.get(name)):
            try:
                digest = read_client(name, entry, "").token_digest
            except ConfigError:
                continue
            if owners.setdefault(digest, name) == name:
                sound[name] = entry
                break
    return sound


def _sound_groups(edited: _Document, last_good: _Document) -> _Document:
    kept = {name: last_good[name] for name in edited if name in last_good}
    return kept | {name: it for name, it in edited.items() if _is_sound(read_group, it)}


def _is_sound(read: Callable[[Any, str], object], written: Any) -> bool:
    try:
        read(written, "")
    except ConfigError:
        return False
    return True


def _new_restrictions(edited: Any, last_good: Any) -> list[Rule]:
    old = last_good if isinstance(last_good, list) else []
    rules = []
    for written in edited if isinstance(edited, list) else []:
        try:
            rule = Rule.parse(written)
        except Invalid:
            continue
        if rule.action != "allow" and written not in old:
            rules.append(rule)
    return sorted(rules, key=lambda rule: rule.action != "deny")
