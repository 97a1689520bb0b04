"""Projects that are git work trees."""

import os
import subprocess
from pathlib import Path


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    command = ["git", *identity, *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=True).stdout


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())


def make_repository(folder, files):
    write(folder, files)
    for command in (["init"], ["add", "."], ["commit", "-m", "Begin"]):
        git(folder, *command)
    return folder


def contents(folder):
    """Each entry's type, permissions and bytes, apart from those in a `.git`."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [it for it in folders if it != ".git"]
        for path in (Path(parent, it) for it in (*folders, *files)):
            held = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
            found[str(path.relative_to(folder))] = path.lstat().st_mode, held
    return found
