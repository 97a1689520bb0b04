"""What openseek's flags and variables ask of the front, and what they leave for the engine."""

import logging
import os
from pathlib import Path

from msgspec import Struct

from trunkline.interfaces.command_line import Flags
from trunkline.interfaces.errors import ConfigError
from trunkline.interfaces.front import Gateway
from trunkline.redaction import REDACTOR
from trunkline_openseek.engine.launch import NO_SESSION_VARIABLE
from trunkline_openseek.engine.options import Settings, variable_of
from trunkline_openseek.front.approvals import POLICIES, Policy
from trunkline_openseek.log_file import DEFAULT_ROOT, is_session_id

log = logging.getLogger(__name__)

_ENGINES_VALUES = ("model", "thinking", "api_url", "max_steps")
_ENGINES_PATHS = ("system_prompt_file", "global_skills_dir")
_WITHOUT_A_VARIABLE = ("review_gate", "review_deadline", "retry_attempts", "retry_backoff_ms", "skills_dir")


class FrontSettings(Struct, frozen=True):
    workspace: Path
    root: Path
    session: str | None
    policy: Policy
    mcp_configs: list[str]
    system_prompt: str | None
    wanted_options: dict[str, str]
    """The wanted value for each category of option."""


def take_settings(gateway: Gateway, flags: Flags) -> FrontSettings:
    """Changes this process's environment into the one that the engine is to inherit."""
    engine_kind = gateway.engine_kind
    workspace, root = take_place(flags)
    session, policy = _take(flags, "session"), _take(flags, "approval") or "never"
    if flags["no_session"] and flags["session"] is not None:
        raise ConfigError("--no-session contradicts --session; pick one behavior")
    if session is not None:
        check_session_id(session)
    if policy not in POLICIES:
        raise ConfigError(f"There is no approval policy {policy!r}. Give one of: {', '.join(POLICIES)}.")
    inherited_config = os.environ.pop(variable_of("mcp_config"), "")
    _pass_on(flags, engine_kind)
    wanted_options = {"model": variable_of("model"), "thought_level": variable_of("thinking")}
    return FrontSettings(
        workspace=workspace,
        root=root,
        session=None if flags["no_session"] else session,
        policy=POLICIES[policy],
        mcp_configs=[path for path in flags["mcp_config"] or [inherited_config] if path],
        system_prompt=_read(gateway, _take(flags, "system_prompt_addendum_file")),
        wanted_options={
            category: value for category, name in wanted_options.items() if (value := os.environ.get(name))
        },
    )


def take_place(flags: Flags) -> tuple[Path, Path]:
    """The workspace and the session root."""
    workspace = Path(os.path.abspath(_take(flags, "dir") or "."))
    return workspace, workspace / (_take(flags, "session_root") or DEFAULT_ROOT)


def check_session_id(session: str) -> None:
    if not is_session_id(session):
        raise ConfigError(f"{session!r} cannot be a session's id, since it has to name a folder.")


def keep_engines_logs_in(folder: Path | None) -> None:
    """Beside ours, an openseek engine's own log would be listed as a second session.

    With None it uses its session's temp folder. That can move, so its path must not be given here.
    """
    if folder is None:
        os.environ[NO_SESSION_VARIABLE] = "1"
    else:
        os.environ[variable_of("session_root")] = str(folder)


def create_workspace(workspace: Path) -> bool:
    """False if it was there already."""
    if workspace.is_dir():
        return False
    try:
        workspace.mkdir()
    except OSError as error:
        raise ConfigError(f"The workspace {workspace} cannot be created: {error.strerror}.") from None
    return True


def _read(gateway: Gateway, path: str | None) -> str | None:
    try:
        return gateway.read_text(Path(path)) if path else None
    except OSError as error:
        raise ConfigError(f"--system-prompt-addendum-file {path}: {error.strerror}.") from None


def _take(flags: Flags, name: str) -> str | None:
    """The variable is removed: an openseek engine would take it as meant for itself."""
    inherited = os.environ.pop(variable_of(name), None) or None
    given: str | None = flags[name]
    return inherited if given is None else given


def _pass_on(flags: Flags, engine_kind: str) -> None:
    for name in (*_ENGINES_VALUES, *_ENGINES_PATHS):
        if value := _take(flags, name):
            # The engine runs in the workspace, but a path was typed from here.
            os.environ[variable_of(name)] = os.path.abspath(value) if name in _ENGINES_PATHS else value
    if key := flags["api_key"]:
        REDACTOR.add([key])
        if engine_kind == "openseek":  # Another would only hand it to its model's commands.
            os.environ[Settings(["openseek"], os.environ).key_variable] = key
    for name in filter(flags.get, _WITHOUT_A_VARIABLE):
        log.warning("--%s is ignored. Put it in the engine's args.", name.replace("_", "-"))
