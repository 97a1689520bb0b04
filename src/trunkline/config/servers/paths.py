"""Makes a server's paths hold wherever the gateway was started, and with whatever PATH."""

import os
import re
import shutil
from pathlib import Path

from msgspec.structs import replace

from trunkline.config.entries import ServerConfig
from trunkline.config.folders import working_folder
from trunkline.config.variables import Variables

# A `~` among their arguments is the home folder on the other side.
_RUN_ELSEWHERE = ("ssh", "docker", "podman", "kubectl", "wsl", "wsl.exe")
_BY_ENV = re.compile(rb"#!\s*\S*/env\s+(?:-S\s+)?([\w.-]+)")


def with_paths_settled(server: ServerConfig, variables: Variables) -> ServerConfig:
    if not server.command:
        return server
    command, args, cwd = server.command, server.args, server.cwd
    is_local = os.path.basename(command) not in _RUN_ELSEWHERE
    if is_local:
        args = [_with_home(word, before) for before, word in zip(["", *args], args, strict=False)]
    if variables.is_projects:
        cwd = str(variables.workspace / os.path.expanduser(cwd or "."))
    elif (folder := variables.folder) and cwd:
        cwd = str(folder / cwd) if _is_only_in(folder, cwd) else cwd
    elif folder:
        command = _beside(folder, command) if os.sep in command else command
        args = [_beside(folder, it) if is_local and ("." in it or os.sep in it) else it for it in args]
    return replace(server, command=command, args=args, cwd=cwd, env=_with_interpreter(command, server.env))


def _with_home(word: str, before: str) -> str:
    """What follows `-c` is a script, which its shell expands."""
    return os.path.expanduser(word) if before != "-c" and word.partition("/")[0] == "~" else word


def _is_only_in(folder: Path, word: str) -> bool:
    return os.path.exists(folder / word) and not os.path.exists(working_folder() / word)


def _beside(folder: Path, word: str) -> str:
    return str(folder / word) if _is_only_in(folder, word) and os.path.isfile(folder / word) else word


def _with_interpreter(command: str, env: dict[str, str]) -> dict[str, str]:
    """A version manager's `npx` looks for `node` on PATH, and its own is beside it."""
    folder, search_path = os.path.dirname(command), env.get("PATH", os.environ.get("PATH", os.defpath))
    if not os.path.isabs(command) or folder in search_path.split(os.pathsep) or not os.path.isfile(command):
        return env
    try:
        with open(command, "rb") as file:
            script = _BY_ENV.match(file.read(200))
    except OSError:
        return env
    if not script or not shutil.which(script[1].decode(), path=folder):
        return env
    return env | {"PATH": os.pathsep.join([search_path, folder] if "PATH" in env else [folder, search_path])}
