"""How an agent is started, for a gateway that has yet to import the rest of this adapter."""

from collections.abc import Mapping
from pathlib import Path

PROGRAM = None
KEY_VARIABLES = ()


def command_for(
    argv: list[str], env: Mapping[str, str], cwd: Path, session_id: str
) -> tuple[list[str], Mapping[str, str]]:
    """An agent learns of its session only through ACP."""
    return argv, env
