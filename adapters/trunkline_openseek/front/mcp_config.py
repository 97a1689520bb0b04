"""The files named by `--mcp-config`."""

from pathlib import Path

from trunkline.config.entries import ServerEntry, outer_hub
from trunkline.config.secrets import secrets_written_in
from trunkline.config.servers import read_server
from trunkline.config.variables import Variables
from trunkline.events.keys import HUB_KEY
from trunkline.store.redaction import REDACTOR
from trunkline.wire import codec
from trunkline_openseek import wire


def read_mcp_configs(
    paths: list[str], workspace: Path, max_nesting: int
) -> tuple[dict[str, ServerEntry], list[wire.Line]]:
    """The servers, and a line for each file that could not be used."""
    servers: dict[str, ServerEntry] = {}
    complaints: list[wire.Line] = []
    for path in paths:
        try:
            entries = _entries(codec.decode(Path(path).read_bytes(), max_nesting))
        except OSError as error:
            complaints.append(wire.McpConfigUnreadable(path=path, error=error.strerror or str(error)))
        except ValueError as error:
            complaints.append(wire.McpConfigInvalid(path=path, error=str(error)))
        else:
            REDACTOR.add(secrets_written_in(list(entries.values())))
            for name, entry in entries.items():
                if server := _server(entry, workspace, f"{path}: server {name!r}"):
                    servers[name] = server
    return servers, complaints


def _entries(document: object) -> dict[str, object]:
    match document:
        case {"mcpServers": dict(entries)}:
            return entries
    raise ValueError('expected an "mcpServers" object')


def _server(entry: object, workspace: Path, where: str) -> ServerEntry | None:
    match entry:
        case {"command": str(command), "args": list(args), **rest} if rest.get(HUB_KEY) is True:
            return outer_hub(command, list(map(str, args)))
    return read_server(entry, Variables(workspace), where)
