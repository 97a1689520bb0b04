"""All that happens before the first command is read: the MCP config, the session and its log."""

import logging
from pathlib import Path

from msgspec import Struct

from trunkline.events.commands import SetOption
from trunkline.events.record import HUB_KEY
from trunkline.events.union import Notice
from trunkline.interfaces.command_line import Flags
from trunkline.interfaces.errors import ConfigError
from trunkline.interfaces.front import ClientServer, Gateway, OuterHub, Session, WrittenServer
from trunkline.wire import codec
from trunkline_openseek import wire
from trunkline_openseek.front.approvals import Policy
from trunkline_openseek.front.flags import create_workspace, keep_engines_logs_in, take_settings
from trunkline_openseek.log_file import LogFile, StorageError, log_path

log = logging.getLogger(__name__)

_NOT_OURS = "This engine has no record of the session's earlier turns, so its model has not seen them."


def read_mcp_configs(paths: list[str], max_nesting: int) -> tuple[dict[str, ClientServer], list[wire.Line]]:
    """The servers, and a line for each file that could not be used."""
    servers: dict[str, ClientServer] = {}
    complaints: list[wire.Line] = []
    for path in paths:
        try:
            entries = _entries(codec.decode(Path(path).read_bytes(), max_nesting))
        except OSError as error:
            complaints.append(wire.McpConfigUnreadable(path=path, error=error.strerror or str(error)))
        except ValueError as error:
            complaints.append(wire.McpConfigInvalid(path=path, error=str(error)))
        else:
            servers |= {name: _server(entry, f"{path}: server {name!r}") for name, entry in entries.items()}
    return servers, complaints


def _entries(document: object) -> dict[str, object]:
    match document:
        case {"mcpServers": dict(entries)}:
            return entries
    raise ValueError('expected an "mcpServers" object')


def _server(entry: object, where: str) -> ClientServer:
    match entry:
        case {"command": str(command), "args": list(args), **rest} if rest.get(HUB_KEY) is True:
            return OuterHub(command, list(map(str, args)))
    return WrittenServer(entry, where)


class Opened(Struct, frozen=True):
    session: Session
    log_file: LogFile | None
    policy: Policy
    first_lines: list[wire.Line]


async def open_session(gateway: Gateway, flags: Flags) -> Opened:
    settings = take_settings(gateway, flags)
    workspace = settings.workspace
    created = [wire.WorkspaceCreated(dir=str(workspace))] if create_workspace(workspace) else []
    servers, complaints = read_mcp_configs(settings.mcp_configs, gateway.limits.max_nesting)
    if settings.session is None:
        keep_engines_logs_in(None)
        session, log_file = gateway.open_session(workspace, servers), None
    else:
        keep_engines_logs_in(settings.root / "engine")
        path = log_path(settings.root, settings.session)
        session = await gateway.named_session(str(path), workspace, servers)
        log_file = _resume(LogFile(path, settings.session))
        if log_file.last_sequence and next(session.history(), None) is None:
            session.notify(Notice(level="warning", code="new_conversation", text=_NOT_OURS))
    session.system_prompt = settings.system_prompt
    if error := await session.start_engine():
        raise ConfigError(str(error))
    for category, value in settings.wanted_options.items():
        _choose(session, category, value)
    return Opened(session, log_file, settings.policy, [*created, *complaints])


def _resume(log_file: LogFile) -> LogFile:
    try:
        for _ in log_file.load():
            pass  # Reading it finds where it ends.
    except StorageError as error:
        raise ConfigError(str(error)) from None
    return log_file


def _choose(session: Session, category: str, value: str) -> None:
    """openseek's UIs always name one of its own models, which another engine need not have."""
    options = session.settings.info().options or ()
    option = next((it for it in options if it.category == category and it.takes(value)), None)
    if option is None:
        log.warning("The engine does not offer %r, so it keeps its own setting.", value)
    elif option.value != value:
        session.send(SetOption(id=option.id, value=value))
