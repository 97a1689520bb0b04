"""What the editor, the project and the servers want the model to know, within the budget."""

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from trunkline.config.errors import ConfigError
from trunkline.config.syntax import read_text
from trunkline.events import union as ev
from trunkline.events.parts import InstructionDelivery, InstructionReport
from trunkline.hub.hub import Hub
from trunkline.store.journal import SessionState

_LARGEST_FILE_BYTES = 16 * 1024 * 1024
_CUT = "\n[The rest is left out for its length.]"
_GAP = "\n\n"


class _Section(Struct):
    source: Literal["client", "project", "server"]
    name: str | None
    heading: str
    text: str
    kept: int = 0

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.text.encode(errors="replace")).hexdigest()

    @property
    def key(self) -> str:
        return f"{self.source}:{self.digest[:16]}"

    def take(self, room: int) -> int:
        """Keep what fits. Returns the room used."""
        around = len(self.heading) + len(_GAP)
        fits = around + len(self.text) <= room
        self.kept = len(self.text) if fits else max(room - around - len(_CUT), 0)
        return len(self.rendered()) + len(_GAP) if self.kept else 0

    def rendered(self) -> str:
        return self.heading + self.text[: self.kept] + (_CUT if self.kept < len(self.text) else "")


class Instructions:
    """They go in the engine's system prompt if it takes one. What did not goes before the next prompt."""

    def __init__(self, hub: Hub, state: SessionState, budget_chars: Callable[[], int]) -> None:
        self.problems: list[str] = []
        self._hub = hub
        self._state = state
        self._budget_chars = budget_chars
        self._users: list[_Section] = []
        self._offered: list[_Section] = []
        self._noted: list[_Section] = []

    @property
    def _given(self) -> dict[str, InstructionDelivery]:
        return self._state.instructions  # Each engine of a thread has its own.

    def gather(self, system_prompt: str | None, cwd: Path, file_name: str | None) -> None:
        if system_prompt and system_prompt.strip():
            self._users.append(_Section("client", None, "", system_prompt))
        try:
            if (path := _nearest(cwd, file_name)) and (text := _read(path)).strip():
                self._users.append(
                    _Section("project", str(path), f"# The project's rules, from {path}\n\n", text)
                )
        except ConfigError as error:
            self.problems.append(f"the project's rules were not read: {error}")

    def text(self) -> str:
        """For an adapter, which then calls `are_in_system_prompt` if they are."""
        self._offered = self._fitted()
        return _joined(self._offered)

    def are_in_system_prompt(self) -> None:
        self._given.update(dict.fromkeys((it.key for it in self._offered if it.kept), "system_prompt"))

    def note(self) -> ev.SteeringInjected | None:
        self._noted = [it for it in self._fitted() if it.kept and it.key not in self._given]
        return (
            ev.SteeringInjected(source="instructions", preview=_joined(self._noted)) if self._noted else None
        )

    def model_stepped(self) -> None:
        while self._noted:
            self._given[self._noted.pop().key] = "prompt"

    def engine_changed(self) -> None:
        self._noted = []

    def forget_notes(self) -> None:
        for key in [key for key, way in self._given.items() if way == "prompt"]:
            del self._given[key]

    def reports(self, way: InstructionDelivery | None) -> list[InstructionReport]:
        return [
            InstructionReport(
                source=it.source,
                name=it.name,
                chars=len(it.text),
                digest=it.digest,
                sent_chars=it.kept,
                cut=it.kept < len(it.text),
                delivery=self._given.get(it.key, way) if it.kept else None,
            )
            for it in self._fitted()
        ]

    def _fitted(self) -> list[_Section]:
        """The user's own come first. Servers share the rest, and a short one leaves more for the others."""
        room, servers = self._budget_chars(), list(self._servers_sections())
        for section in self._users:
            room -= section.take(room)
        for done, section in enumerate(sorted(servers, key=lambda it: len(it.text))):
            room -= section.take(room // (len(servers) - done))
        return [*self._users, *servers]

    def _servers_sections(self) -> Iterator[_Section]:
        in_use = {route.member.name for route in self._hub.roster.usable.values()}
        for member in self._hub.members:
            if member.name in in_use and (text := member.server.instructions):
                yield _Section("server", member.name, f"# From the MCP server {member.name}\n\n", text)


def _joined(sections: list[_Section]) -> str:
    return _GAP.join(section.rendered() for section in sections if section.kept)


def _nearest(cwd: Path, name: str | None) -> Path | None:
    paths = (folder / os.path.expanduser(name) for folder in (cwd, *cwd.parents) if name)
    return next(filter(os.path.isfile, paths), None)


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > _LARGEST_FILE_BYTES:
            raise ConfigError(f"{path} is larger than 16 MiB.")
        return read_text(path).replace("\r\n", "\n")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
