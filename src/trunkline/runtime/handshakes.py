"""What each engine said in its last handshake, so that an editor can be told before the engine has started.

It is only a cache. A file is replaced whole, so gateways need no lock, and one that cannot be read or written
costs only the features that would have been advertised.
"""

import hashlib
import logging
import os
from pathlib import Path
from typing import Any

from trunkline.config.folders import state_folder
from trunkline.config.model import NamedEngine
from trunkline.config.secrets import secrets_in_arguments
from trunkline.redaction import REDACTOR
from trunkline.wire import codec
from trunkline.wire.posix.disk import write_whole

log = logging.getLogger(__name__)

_MOST_FILES = 256
_LARGEST_BYTES = 256 * 1024
_DEEPEST = 100


class RememberedHandshake:
    def __init__(self, engine: NamedEngine) -> None:
        settings = engine.settings
        configured = [settings.command or "", *settings.args] if settings else []
        key = digest_of_command([engine.name, engine.kind, *engine.command, *configured])
        self._key = key[:24]

    def recall(self, audience: str = "") -> dict[str, Any] | None:
        try:
            with self._path(audience).open("rb") as file:
                answer = codec.decode(file.read(_LARGEST_BYTES), _DEEPEST)
        except (OSError, codec.Malformed):
            return None
        return answer if isinstance(answer, dict) else None

    def keep(self, answer: dict[str, Any], audience: str = "") -> None:
        """As the last answer to anyone, and as the last to that kind of client."""
        for each in {"", audience}:
            self._keep(answer, each)

    def _path(self, audience: str) -> Path:
        return state_folder() / "engines" / f"{self._key}{audience}.json"

    def _keep(self, answer: dict[str, Any], audience: str) -> None:
        encoded = REDACTOR.encode(answer)
        if len(encoded) > _LARGEST_BYTES or answer == self.recall(audience):
            return
        path = self._path(audience)
        folder = path.parent
        try:
            folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder.mkdir(mode=0o700, exist_ok=True)
            write_whole(path, encoded)
            for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_MOST_FILES]:
                old.unlink()
        except OSError as error:
            log.info("the engine's handshake could not be remembered in %s: %s", folder, error.strerror)


def digest_of_command(command: list[str]) -> str:
    """Secrets are left out, so that it gives none away, and a new key changes nothing."""
    words = [word for argument in command for word in argument.split()]  # As in `sh -c "KEY=x agent"`.
    for secret in sorted(set(secrets_in_arguments(words)), key=lambda it: (-len(it), it)):
        words = [word.replace(secret, "") for word in words]
    return hashlib.sha256(os.fsencode(" ".join(words))).hexdigest()
