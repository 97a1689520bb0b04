"""Runs git, either to list the user's files or on our own repository. Neither runs a hook or a filter."""

import asyncio
import contextlib
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from trunkline.text import one_line

_OUR_SETTINGS = {
    "core.fileMode": "true",
    "core.symlinks": "true",
    "core.ignoreCase": "false",
    "core.precomposeUnicode": "false",
    "core.protectNTFS": "false",  # It would drop ordinary names, such as `git~1`.
    "core.compression": "1",
    "core.excludesFile": os.devnull,
    "core.attributesFile": os.devnull,
    "pack.threads": "1",
}
RAW_BYTES = "* -text -eol -crlf -filter -ident -working-tree-encoding\n"
"""For `info/attributes`, which overrides each `.gitattributes` of the project."""
_WHERE_CONFIG_IS = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")


class CheckpointError(Exception):
    """Its text is a cause, in words for the user."""


class TooMuch(CheckpointError):
    """The project is past a limit."""


class Git(Struct, frozen=True):
    cwd: Path
    env: dict[str, str]
    flags: tuple[str, ...]
    lock_fds: tuple[int, ...] = ()
    """A git that outlives a killed gateway keeps the lock until it has finished."""

    @classmethod
    def users(cls, folder: Path) -> "Git":
        """With the user's config, which says what is ignored. Only for commands that write nothing."""
        env = {
            key: it for key, it in os.environ.items() if not key.startswith("GIT_") or key in _WHERE_CONFIG_IS
        }
        env |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
        return cls(folder, env, ("-c", "core.fsmonitor=", "-c", f"core.hooksPath={os.devnull}"))

    @classmethod
    def ours(cls, git_folder: Path, project: Path, lock_fd: int) -> "Git":
        """Without HOME, git finds none of the user's config."""
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LC_ALL": "C",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_DEFAULT_HASH": "sha1",
            "GIT_DIR": str(git_folder),
            "GIT_WORK_TREE": str(project),
        }
        flags = (word for key, it in _OUR_SETTINGS.items() for word in ("-c", f"{key}={it}"))
        return cls(project, env, tuple(flags), (lock_fd,))

    async def attempt(self, *arguments: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        try:
            process = await asyncio.create_subprocess_exec(
                *("git", *self.flags, *arguments),
                stdin=subprocess.PIPE if given else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.cwd,
                env=self.env,
                pass_fds=self.lock_fds,
                start_new_session=True,  # Ctrl-C is for the run.
            )
        except FileNotFoundError:
            cause = "git was not found on PATH" if os.path.isdir(self.cwd) else f"{self.cwd} is gone"
            raise CheckpointError(cause) from None
        try:
            stdout, stderr = await process.communicate(given or None)
        finally:
            if process.returncode is None:  # The session is closing, or the time is up.
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
        return subprocess.CompletedProcess(arguments, await process.wait(), stdout, stderr)

    async def run(self, *arguments: str, given: bytes = b"") -> bytes:
        return output_of(await self.attempt(*arguments, given=given))

    async def line(self, *arguments: str, given: bytes = b"") -> str:
        return (await self.run(*arguments, given=given)).decode().strip()

    async def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", await self.line("version"))[:2]))


def output_of(done: subprocess.CompletedProcess[bytes]) -> bytes:
    if done.returncode:
        said = one_line(done.stderr.decode(errors="replace"), 300) or f"status {done.returncode}"
        raise CheckpointError(f"git failed ({said})")
    return done.stdout


def split_paths(output: bytes) -> list[str]:
    return os.fsdecode(output).split("\0")[:-1]


def join_paths(paths: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{path}\0" for path in paths))
