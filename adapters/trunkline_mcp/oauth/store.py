"""One server's tokens on disk, shared by all of the user's processes. docs/oauth.md gives the format."""

import contextlib
import fcntl
import hashlib
import json
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from trunkline.config.folders import state_folder
from trunkline.config.model import ConfigError
from trunkline.config.secrets import looks_secret
from trunkline.events.record import Json
from trunkline.store.redaction import REDACTOR

_FORMAT = 1
_LOCK_WAIT_SEC = 50  # Longer than the slowest refresh, so only a stopped process makes us give up.
_LOCK_POLL_SEC = 0.02
_MAX_CHALLENGES = 16


class TokenStore:
    def __init__(self, url: str) -> None:
        self.path = state_folder() / "tokens" / f"{hashlib.sha256(url.encode()).hexdigest()[:32]}.json"
        # A file of its own, because it is written without the lock and must not undo a refresh.
        self._challenges = self.path.with_suffix(".challenges")

    def stamp(self) -> tuple[int, int] | None:
        """Changes when the tokens do, and costs less than reading them."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def tokens(self) -> Json | None:
        match _read(self.path):
            case {"tokens": {"access_token": str()} as tokens}:
                REDACTOR.add(it for name, it in tokens.items() if looks_secret(name) and isinstance(it, str))
                return dict(tokens)
        return None

    def save(self, tokens: Json) -> None:
        """The caller holds the lock."""
        self._write(self.path, {"tokens": tokens})

    def challenges(self) -> list[str]:
        """The server's `WWW-Authenticate` headers since the last login, newest last."""
        match _read(self._challenges):
            case {"challenges": list(headers)}:
                return [header for header in headers if isinstance(header, str)]
        return []

    def remember(self, challenge: str) -> None:
        known = self.challenges()
        if known[-1:] != [challenge]:
            others = [header for header in known if header != challenge]
            self._write(self._challenges, {"challenges": [*others, challenge][-_MAX_CHALLENGES:]})

    def forget_challenges(self) -> None:
        self._challenges.unlink(missing_ok=True)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Blocks, so it belongs in a thread. The system frees the lock of a process that dies."""
        self._make_folder()
        deadline = time.monotonic() + _LOCK_WAIT_SEC
        lock = self.path.with_suffix(".lock")
        with open(os.open(lock, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            while True:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                except BlockingIOError:
                    if time.monotonic() > deadline:
                        raise TimeoutError(
                            f"another process has held {lock} for {_LOCK_WAIT_SEC} s"
                        ) from None
                    time.sleep(_LOCK_POLL_SEC)
            yield

    def _make_folder(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path.parent.chmod(0o700)

    def _write(self, path: Path, content: Json) -> None:
        self._make_folder()
        descriptor, draft = tempfile.mkstemp(dir=path.parent)  # Its mode is 0600.
        try:
            with open(descriptor, "w") as file:
                json.dump({"format": _FORMAT, **content}, file)
                file.flush()
                os.fsync(file)  # A rotated refresh token has no other copy.
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)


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
