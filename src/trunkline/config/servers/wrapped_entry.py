"""What the config says of a wrapped server, which is launched by the wrap's own command line."""

from trunkline.config.entries import BrokenServer, RefusedServer, ServerConfig, ServerEntry
from trunkline.config.folders import working_folder
from trunkline.config.model import Config
from trunkline.config.servers.reading import read_server, respell
from trunkline.config.servers.wrap import TAKEN
from trunkline.config.variables import Variables


def settings_for(name: str, config: Config) -> ServerEntry:
    """They hold even if their entry is switched off, or could not be launched with the wrap's variables."""
    entry, origin = config.servers.get(name), config.origins.get(name)
    if origin is None or isinstance(entry, ServerConfig | RefusedServer):
        return entry or ServerConfig()
    if isinstance(entry, BrokenServer) and not origin.entry:  # It is not even an object.
        return entry
    written = {key: value for key, value in respell(origin.entry).items() if key in TAKEN}
    where = f"{origin.path}: server {name!r}"
    return read_server(written, Variables(working_folder()), where) or ServerConfig()
