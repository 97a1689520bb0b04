"""Builds the command line and the environment that start Symphony with our hook loaded."""

import os
import shlex
from pathlib import Path

from trunkline.interfaces.engine import EngineContext
from trunkline.interfaces.line_engine import refuse_our_flags, with_subcommand
from trunkline.text import well_formed
from trunkline.wire import codec
from trunkline.wire.posix.process import SpawnError, find_program
from trunkline_symphony.calls import HUB_PREFIX

_HOOK = Path(__file__).with_name("hook")
_USERS_FLAGS = ("--model", "--unattended", "--client")
_OUR_FLAGS = ("--workspace", "--session-id")


def command_line(context: EngineContext, model: str | None) -> list[str]:
    refuse_our_flags(context.argv, _OUR_FLAGS, "Symphony")
    argv = with_subcommand(context.argv, "stdio", _USERS_FLAGS)
    argv += ["--workspace", str(context.cwd), "--session-id", context.session_id]
    if model:  # The last --model wins.
        argv += ["--model", model]
    return [*_through_hook(context), *argv[1:]]


def environment(context: EngineContext, sessions: Path | None) -> dict[str, str]:
    """`sessions` replaces the folder in which Symphony looks for this session."""
    search_path = context.env.get("PYTHONPATH")
    instructions = context.folder / "instructions.md"
    instructions.write_bytes(well_formed(context.instructions.text()).encode())
    settings = {
        "instructions": str(instructions),
        "command": [context.endpoint.command, *context.endpoint.args],
        "prefix": HUB_PREFIX,
        "pythonpath": search_path,
        "session": context.session_id,
        "workspace": str(context.cwd),
        "sessions": sessions and str(sessions),
    }
    return {
        **context.env,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(_HOOK), search_path])),
        "TRUNKLINE_SYMPHONY_HOOK": codec.to_text(settings),
    }


def _through_hook(context: EngineContext) -> list[str]:
    """pipx's launchers run `python -E`, which ignores PYTHONPATH. There the hook runs the launcher."""
    try:
        program = find_program(context.argv[0], context.cwd, context.env)
        with open(program, "rb") as file:
            first_line = os.fsdecode(file.readline(1024))
        interpreter = shlex.split(first_line[2:]) if first_line.startswith("#!") else []
    except (SpawnError, OSError, ValueError):
        return context.argv[:1]  # Starting it will name the cause.
    is_python = any("python" in Path(word).name for word in interpreter)
    if is_python and any(word.startswith("-") and {"E", "I"} & set(word) for word in interpreter):
        return [*interpreter, str(_HOOK / "sitecustomize.py"), program]
    return context.argv[:1]
