"""What an edit changed in the config, by name alone, since any value may be a secret."""

from collections.abc import Mapping

from trunkline.config.model import Config
from trunkline.events.record import Json

_AS_WRITTEN = {"servers": "mcpServers", "rules_by_file": "rules"}


def changes(old: Config, new: Config) -> Json:
    """Each is a setting's key, or a table's key and an entry's name, as in `clients.ci`."""
    before, after = _settings(old), _settings(new)
    found = {
        "added": after.keys() - before.keys(),
        "removed": before.keys() - after.keys(),
        "changed": {key for key in before.keys() & after.keys() if before[key] != after[key]},
    }
    return {how: sorted(keys) for how, keys in found.items()}


def _settings(config: Config) -> dict[str, object]:
    settings: dict[str, object] = {}
    for name, value in config.settings().items():
        key = _AS_WRITTEN.get(name, name)
        if isinstance(value, Mapping):
            settings |= {f"{key}.{entry}": it for entry, it in value.items()}
        elif value is not None and key != "secrets":
            settings[key] = value
    return settings
