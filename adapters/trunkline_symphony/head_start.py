"""The command line and the environment that start Symphony with our hook loaded.

It imports next to nothing, so that Symphony can be started before the gateway has loaded its sessions. All
else that the hook needs, it asks for.
"""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

from trunkline.interfaces.subcommand import with_subcommand
from trunkline.wire import codec
from trunkline.wire.posix.process import SpawnError, find_program

PROGRAM = "symphony"
KEY_VARIABLES: tuple[str, ...] = (
    *("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY", "XAI_API_KEY"),
    *("OPENROUTER_API_KEY", "AI_GATEWAY_API_KEY", "VERCEL_AI_GATEWAY_API_KEY"),
    *("OLLAMA_API_KEY", "LOCAL_API_KEY"),
)
OUR_FLAGS = ("--workspace", "--session-id")

_HOOK = Path(__file__).with_name("hook")
_USERS_FLAGS = ("--model", "--unattended", "--client")


def command_for(
    argv: list[str], env: Mapping[str, str], cwd: Path, session_id: str
) -> tuple[list[str], Mapping[str, str]]:
    words = [
        *with_subcommand(argv, "stdio", _USERS_FLAGS)[1:],
        "--workspace",
        str(cwd),
        "--session-id",
        session_id,
    ]
    search_path = env.get("PYTHONPATH")
    ours = {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_HOOK), search_path])),
        "TRUNKLINE_SYMPHONY_HOOK": codec.to_text({"pythonpath": search_path}),
    }
    return [*_through_hook(argv[0], cwd, env), *words], {**env, **ours}


def _through_hook(command: str, cwd: Path, env: Mapping[str, str]) -> list[str]:
    """pipx's launchers run `python -E`, which ignores PYTHONPATH. There the hook runs the launcher."""
    try:
        program = find_program(command, cwd, env)
        with open(program, "rb") as file:
            first_line = os.fsdecode(file.readline(1024))
        interpreter = shlex.split(first_line[2:]) if first_line.startswith("#!") else []
    except (SpawnError, OSError, ValueError):
        return [command]  # Starting it will name the cause.
    is_python = any("python" in Path(word).name for word in interpreter)
    if is_python and any(word.startswith("-") and {"E", "I"} & set(word) for word in interpreter):
        return [*interpreter, str(_HOOK / "sitecustomize.py"), program]
    return [command]
