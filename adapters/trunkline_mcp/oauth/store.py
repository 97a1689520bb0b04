"""One server's tokens, and their files for all of the user's processes. docs/oauth.md gives the format."""

import asyncio
import contextlib
import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TypeVar

from trunkline.events.record import Json
from trunkline.interfaces.connection import Remote
from trunkline.interfaces.errors import ConfigError
from trunkline.redaction import REDACTOR
from trunkline.wire.posix import disk, locks

_FORMAT = 1
_SECRETS = ("_token", "_secret")
LOCK_WAIT_SEC = 50  # Longer than the slowest refresh, so only a stopped process makes us give up.
_MAX_CHALLENGES = 16

_Result = TypeVar("_Result")


class TokenStore(ABC):
    name: str
    """For messages."""

    @abstractmethod
    async def catch_up(self) -> None:
        """Learn of what other processes have written."""

    @abstractmethod
    def in_thread(self, work: Callable[[], _Result]) -> Awaitable[_Result]:
        """A thread outlives a cancelled call and a closing loop, so a rotated token is always saved."""

    @abstractmethod
    def stamp(self) -> object:
        """Changes when the tokens do, and costs less than reading them."""

    @abstractmethod
    def tokens(self) -> Json | None: ...

    @abstractmethod
    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Blocks, so it belongs in a thread. The lock of a process that dies is freed."""

    @abstractmethod
    def save(self, tokens: Json) -> None:
        """The caller holds the lock."""

    @abstractmethod
    def forget(self) -> None:
        """The caller holds the lock."""

    @abstractmethod
    def challenges(self) -> list[str]:
        """The server's `WWW-Authenticate` headers since the last login, newest last."""

    @abstractmethod
    def forget_challenges(self) -> None: ...

    def remember(self, challenge: str) -> None:
        known = self.challenges()
        if known[-1:] != [challenge]:
            others = [header for header in known if header != challenge]
            self._keep_challenges([*others, challenge][-_MAX_CHALLENGES:])

    @abstractmethod
    def _keep_challenges(self, challenges: list[str]) -> None: ...


class FileTokens(TokenStore):
    def __init__(self, remote: Remote) -> None:
        key, oauth = remote.url, remote.oauth
        if (
            oauth and oauth.is_unattended
        ):  # A program's token and a person's must never stand in for each other.
            key = json.dumps([key, oauth.issuer, oauth.client_id, oauth.resource, sorted(oauth.scopes)])
        self.path = remote.token_folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
        # A file of its own, because it is written without the lock and must not undo a refresh.
        self._challenges = self.path.with_suffix(".challenges")
        self.name = str(self.path)

    async def catch_up(self) -> None:
        """A file is read when it is needed."""

    def in_thread(self, work: Callable[[], _Result]) -> Awaitable[_Result]:
        return asyncio.get_running_loop().run_in_executor(None, work)

    def stamp(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def tokens(self) -> Json | None:
        match _read(self.path):
            case {"tokens": {"access_token": str()} as tokens}:
                REDACTOR.add(
                    it for name, it in tokens.items() if name.endswith(_SECRETS) and isinstance(it, str)
                )
                return dict(tokens)
        return None

    def save(self, tokens: Json) -> None:
        self._write(self.path, {"tokens": tokens})

    def forget(self) -> None:
        self.path.unlink(missing_ok=True)
        self.forget_challenges()

    def challenges(self) -> list[str]:
        match _read(self._challenges):
            case {"challenges": list(headers)}:
                return [header for header in headers if isinstance(header, str)]
        return []

    def forget_challenges(self) -> None:
        self._challenges.unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        self._make_folder()
        with locks.file_lock(self.path.with_suffix(".lock"), LOCK_WAIT_SEC):
            yield

    def _keep_challenges(self, challenges: list[str]) -> None:
        self._write(self._challenges, {"challenges": challenges})

    def _make_folder(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.parent.chmod(0o700)

    def _write(self, path: Path, content: Json) -> None:
        self._make_folder()
        # A rotated refresh token has no other copy.
        disk.write_whole(path, json.dumps({"format": _FORMAT, **content}).encode(), is_synced=True)


def _read(path: Path) -> object:
    """None for a missing or damaged file, which the next login replaces."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    match content:
        case {"format": int(version)} if version > _FORMAT:
            raise ConfigError(
                f"{path} has format {version}, and this Trunkline reads up to {_FORMAT}. "
                "Upgrade Trunkline, or delete the file and log in again"
            )
    return content
