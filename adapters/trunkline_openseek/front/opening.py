"""All that happens before the first command is read. As with openseek, a failure here is fatal."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass

from trunkline.app import Gateway
from trunkline.config.model import ConfigError
from trunkline.events.commands import SetOption
from trunkline.events.union import Notice
from trunkline.sessions.session import Session
from trunkline.wire.scratch import scratch_folder
from trunkline_openseek import wire
from trunkline_openseek.front.approvals import Policy
from trunkline_openseek.front.launch import Flags, create_workspace, keep_engines_logs_in, take_launch
from trunkline_openseek.front.mcp_config import read_mcp_configs
from trunkline_openseek.log_file import LogFile, StorageError, log_path

log = logging.getLogger(__name__)

_NOT_OURS = "This engine has no record of the session's earlier turns, so its model has not seen them."


@dataclass(frozen=True)
class Opened:
    session: Session
    log_file: LogFile | None
    policy: Policy
    first_lines: list[wire.Line]


async def open_session(gateway: Gateway, flags: Flags, last: ExitStack) -> Opened:
    """`last` is to be closed once the engine has ended."""
    launch = take_launch(flags)
    workspace = launch.workspace
    created = [wire.WorkspaceCreated(dir=str(workspace))] if create_workspace(workspace) else []
    servers, complaints = read_mcp_configs(launch.mcp_configs, workspace, gateway.limits.max_nesting)
    if launch.session is None:
        keep_engines_logs_in(last.enter_context(scratch_folder()))
        session, log_file = gateway.open_session(workspace, servers), None
    else:
        keep_engines_logs_in(launch.root / "engine")
        path = log_path(launch.root, launch.session)
        session = await gateway.named_session(str(path), workspace, servers)
        log_file = _resume(LogFile(path, launch.session))
        if log_file.last_sequence and next(session.history(), None) is None:
            session.notify(Notice(level="warning", code="new_conversation", text=_NOT_OURS))
    session.system_prompt = launch.system_prompt
    if error := await session.start_engine():
        raise ConfigError(str(error))
    for category, value in launch.wishes.items():
        _choose(session, category, value)
    return Opened(session, log_file, launch.policy, [*created, *complaints])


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
