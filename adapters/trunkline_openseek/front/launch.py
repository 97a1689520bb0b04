"""What openseek's flags and variables ask of the front, and what they leave for the engine."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trunkline.config.model import ConfigError
from trunkline.config.syntax import read_text
from trunkline.store.redaction import REDACTOR
from trunkline_openseek.front.approvals import POLICIES, Policy
from trunkline_openseek.log_file import DEFAULT_ROOT, is_session_id
from trunkline_openseek.options import Settings, variable_of

log = logging.getLogger(__name__)

Flags = dict[str, Any]

_ENGINES_VALUES = ("model", "thinking", "api_url", "max_steps")
_ENGINES_PATHS = ("system_prompt_file", "global_skills_dir")
_WITHOUT_A_VARIABLE = ("review_gate", "review_deadline", "retry_attempts", "retry_backoff_ms")


@dataclass(frozen=True)
class Launch:
    workspace: Path
    root: Path
    session: str | None
    policy: Policy
    mcp_configs: list[str]
    system_prompt: str | None
    wishes: dict[str, str]
    """The wanted value for each category of option."""


def take_launch(flags: Flags) -> Launch:
    """Changes this process's environment into the one that the engine is to inherit."""
    workspace, root = take_place(flags)
    session, policy = _take(flags, "session"), _take(flags, "approval") or "never"
    if flags["no_session"] and flags["session"] is not None:
        raise ConfigError("--no-session contradicts --session; pick one behavior")
    if session is not None:
        check_session_id(session)
    if policy not in POLICIES:
        raise ConfigError(f"There is no approval policy {policy!r}. Give one of: {', '.join(POLICIES)}.")
    inherited_config = os.environ.pop(variable_of("mcp_config"), "")
    _pass_on(flags)
    wishes = {"model": variable_of("model"), "thought_level": variable_of("thinking")}
    return Launch(
        workspace=workspace,
        root=root,
        session=None if flags["no_session"] else session,
        policy=POLICIES[policy],
        mcp_configs=[path for path in flags["mcp_config"] or [inherited_config] if path],
        system_prompt=_read(_take(flags, "system_prompt_addendum_file")),
        wishes={category: value for category, name in wishes.items() if (value := os.environ.get(name))},
    )


def take_place(flags: Flags) -> tuple[Path, Path]:
    """The workspace and the session root."""
    workspace = Path(os.path.abspath(_take(flags, "dir") or "."))
    return workspace, workspace / (_take(flags, "session_root") or DEFAULT_ROOT)


def check_session_id(session: str) -> None:
    if not is_session_id(session):
        raise ConfigError(f"{session!r} cannot be a session's id, since it has to name a folder.")


def keep_engines_logs_in(folder: Path) -> None:
    """Beside ours, an openseek engine's own log would be listed as a second session."""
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


def _read(path: str | None) -> str | None:
    try:
        return read_text(Path(path)) if path else None
    except OSError as error:
        raise ConfigError(f"--system-prompt-addendum-file {path}: {error.strerror}.") from None


def _take(flags: Flags, name: str) -> str | None:
    """The variable is removed: an openseek engine would take it as meant for itself."""
    inherited = os.environ.pop(variable_of(name), None) or None
    given: str | None = flags[name]
    return inherited if given is None else given


def _pass_on(flags: Flags) -> None:
    for name in (*_ENGINES_VALUES, *_ENGINES_PATHS):
        if value := _take(flags, name):
            # The engine runs in the workspace, but a path was typed from here.
            os.environ[variable_of(name)] = os.path.abspath(value) if name in _ENGINES_PATHS else value
    if key := flags["api_key"]:
        REDACTOR.add([key])
        if variable := Settings(["openseek"], os.environ).key_variable:
            os.environ[variable] = key
    for name in filter(flags.get, _WITHOUT_A_VARIABLE):
        log.warning("--%s is ignored. Put it in the engine's args.", name.replace("_", "-"))
