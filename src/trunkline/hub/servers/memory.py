"""What each server last offered, kept on disk for a first list that cannot wait for it.

There is a file for each server, folder and client, and it is only ever replaced whole, so gateways need no
lock. It is only a cache: a file that cannot be read or written costs a wait, and nothing else.
"""

import contextlib
import hashlib
import logging
import os
import time
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import asdict

from trunkline.config.entries import ServerConfig
from trunkline.config.secrets import secrets_in_arguments
from trunkline.config.servers.wrap import destination
from trunkline.events.record import Json
from trunkline.hub.servers.item_lists import usable_items
from trunkline.interfaces.apps import apps_capability_of
from trunkline.interfaces.connection import ServerLaunch, Target
from trunkline.interfaces.hub import LISTS
from trunkline.redaction import REDACTOR
from trunkline.secret_finder import SHORTEST
from trunkline.wire import codec
from trunkline.wire.posix.disk import write_whole

log = logging.getLogger(__name__)

MOST_FILES = 2048
MOST_VARIANTS = 32
"""Of one server."""
LARGEST_FILE_BYTES = 8 * 1024**2
MOST_BYTES = 64 * 1024**2
_FORMAT = 1
_DEEPEST = 250


class Offer(Struct):
    tools: list[object]
    capabilities: Json
    instructions: str | None = None
    lists: dict[str, list[Json]] = field(default_factory=dict)
    """Its prompts, resources and templates, by the method that lists them. Only those that were read."""
    answers: Json = field(default_factory=dict)
    """What a wrap keeps of its handshake."""

    def agrees_with(self, other: "Offer") -> bool:
        both = self.lists.keys() & other.lists.keys()
        mine, theirs = (
            (it.tools, it.capabilities, it.instructions, [it.lists[method] for method in both])
            for it in (self, other)
        )
        return mine == theirs


class Recalled(NamedTuple):
    offer: Offer
    seen: float
    """On `time.time`."""


class _Key(NamedTuple):
    server: str
    folder: str
    client: str


class Memory:
    """Of one server, in one folder and for one client."""

    def __init__(self, folder: Path, target: Target, config: ServerConfig, project: Path) -> None:
        cwd = target.address.cwd if isinstance(target.address, ServerLaunch) else project
        client = [target.capabilities.decode(), target.roots is not None, target.host and target.host.program]
        self._key = _Key(_digest(_launch_of(target, config)), _digest(str(cwd)), _digest(client))
        self._target = target
        self._folder = folder
        self._path = folder / f"{'-'.join(self._key)}.json"

    def recall(self) -> Recalled | None:
        """Another folder's or client's offer will do, until the offer has been seen to depend on that."""
        if own := _read(self._path):
            return own
        others = {
            _Key(*parts): found
            for path in self._files(self._key.server)[:MOST_VARIANTS]
            if path.suffix == ".json" and len(parts := path.stem.split("-")) == 3 and (found := _read(path))
        }
        is_local = _names_local_file(self._target)
        fitting = [it for it in others if it.folder == self._key.folder or not is_local]
        for one, other in combinations(others, 2):
            if not others[one].offer.agrees_with(others[other].offer):
                if one.client == other.client:
                    fitting = [it for it in fitting if it.folder == self._key.folder]
                elif one.folder == other.folder:
                    fitting = [it for it in fitting if it.client == self._key.client]
        nearest = max(fitting, key=self._nearness, default=None)  # Of equals, the newest.
        return others[nearest] if nearest else None

    def keep(self, offer: Offer) -> None:
        encoded = REDACTOR.encode({"format": _FORMAT, **asdict(offer)})
        if len(encoded) > LARGEST_FILE_BYTES:
            encoded = REDACTOR.encode({"format": _FORMAT, **asdict(offer), "lists": {}})
        try:
            if len(encoded) > LARGEST_FILE_BYTES:
                self._path.unlink(missing_ok=True)
                return
            self._folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)
            old_size = _facts(self._path)[1]
            write_whole(self._path, encoded)
            if len(encoded) > old_size:
                self._prune()
        except OSError as error:
            log.info("a server's offer could not be remembered in %s: %s", self._folder, error.strerror)

    def forget(self) -> None:
        """In every folder and for every client, since any of those could stand in."""
        for path in self._files(self._key.server):
            with contextlib.suppress(OSError):
                path.unlink()

    def _nearness(self, key: _Key) -> tuple[bool, bool]:
        return key.client == self._key.client, key.folder == self._key.folder

    def _files(self, prefix: str = "") -> list[Path]:
        """The newest first."""
        try:
            paths = [self._folder / it for it in os.listdir(self._folder) if it.startswith(prefix)]
        except OSError:
            return []
        return sorted(paths, key=_facts, reverse=True)

    def _prune(self) -> None:
        for path in self._files(self._key.server)[MOST_VARIANTS:]:
            path.unlink(missing_ok=True)
        room = MOST_BYTES
        for place, path in enumerate(self._files()):
            room -= _facts(path)[1]
            if place >= MOST_FILES or room < 0:
                path.unlink(missing_ok=True)


def _launch_of(target: Target, config: ServerConfig) -> list[object]:
    """Secrets are left out: a digest could give a weak one away, and a new token is no new server."""
    given = destination(config.env) if target.host else config.env | config.headers
    settings = (f"{name}={value}" for name, value in sorted(given.items()))
    words = [*target.identity, *settings]
    # A short value in a wrap's environment, such as USE_AUTH=1, must not change how its arguments read.
    secrets = {*secrets_in_arguments(words), *(it for it in config.secrets() if len(it) >= SHORTEST)}
    for secret in sorted(secrets, key=lambda it: (-len(it), it)):
        words = [word.replace(secret, "") for word in words]
    # Servers may list other tools for a host of MCP Apps, so no other client's offer will do for one.
    apps = ["apps"] if apps_capability_of(target) else []
    return [target.name, target.client, target.is_shared, target.host is not None, words, *apps]


def _names_local_file(target: Target) -> bool:
    """Then its folder matters from the start: each project has its own server.py."""
    launch = target.address
    return isinstance(launch, ServerLaunch) and any(
        word and not os.path.isabs(word) and os.path.exists(launch.cwd / word) for word in launch.argv
    )


def _digest(value: object) -> str:
    return hashlib.sha256(codec.encode(value)).hexdigest()[:24]


def _facts(path: Path) -> tuple[float, int]:
    """When it was written, and its size. Another gateway may have removed it."""
    try:
        found = path.stat()
    except OSError:
        return 0, 0
    return found.st_mtime, found.st_size


def _read(path: Path) -> Recalled | None:
    try:
        with path.open("rb") as file:
            seen, stored = os.fstat(file.fileno()).st_mtime, file.read(LARGEST_FILE_BYTES)
        document = codec.decode(stored, _DEEPEST)
    except (OSError, codec.Malformed):
        return None
    match document:
        case {
            "format": version,
            "tools": list(tools),
            "capabilities": dict(capabilities),
            "instructions": str() | None as instructions,
            "lists": dict(lists),
            "answers": dict(answers),
        } if version == _FORMAT and all(_is_list(*it) for it in lists.items()):
            # A clock that was set back must not make it young for ever.
            return Recalled(Offer(tools, capabilities, instructions, lists, answers), _in_the_past(seen))
    return None


def _in_the_past(moment: float) -> float:
    return moment if moment < time.time() + 60 else 0


def _is_list(method: str, items: object) -> bool:
    return method in LISTS and usable_items(method, items) == items
