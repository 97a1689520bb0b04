"""What the config says of a wrapped server, which is launched by the wrap's own command line."""

from msgspec.structs import replace

from trunkline.config.entries import RefusedServer, ServerConfig, ServerEntry
from trunkline.config.folders import working_folder
from trunkline.config.model import Config
from trunkline.config.servers.reading import read_server, respell
from trunkline.config.servers.wrap import DEADLINES, TAKEN, WRAP_DEFAULTS
from trunkline.config.variables import Variables


def settings_for(name: str, config: Config) -> ServerEntry:
    """They hold even if their entry is switched off, or could not be launched with the wrap's variables."""
    entry, origin = config.servers.get(name), config.origins[name]
    written = {key: value for key, value in respell(origin.entry).items() if key in TAKEN}
    # An entry that is not even an object stays broken.
    if not isinstance(entry, ServerConfig | RefusedServer) and (entry is None or origin.entry):
        entry = read_server(written, Variables(working_folder()), f"{origin.path}: server {name!r}")
    if isinstance(entry, ServerConfig):
        return replace(entry, **{key: getattr(WRAP_DEFAULTS, key) for key in DEADLINES if key not in written})
    return entry or WRAP_DEFAULTS
