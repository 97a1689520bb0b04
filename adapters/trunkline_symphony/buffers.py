"""Lets Symphony's file tools work on the editor's buffers, by giving each call a copy to work on."""

import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct

from trunkline.events.record import Json
from trunkline.interfaces.engine import EngineContext
from trunkline.interfaces.workspace import read_text, version_of
from trunkline.wire import rpc

_MOST_REMEMBERED = 1024


class Copy(Struct, frozen=True):
    place: Path
    path: str
    """The file, by the editor's name for it."""
    text: str | None
    """What the buffer held. None for a new file."""

    @property
    def is_unsaved(self) -> bool:
        return self.text is not None and not _is_saved(self.path, self.text)


class Buffers:
    def __init__(self, context: EngineContext) -> None:
        self._context = context
        self._copies: dict[str, Copy] = {}
        self._saved: dict[str, int] = {}
        """By path, the hash of the last text that both the buffer and the disk were seen to hold."""

    def lend(self, path: str, then: Callable[[Copy | None], None], *, to_edit: bool) -> None:
        """`then` gets None if the tool is to use the disk."""
        if not self._offers("readTextFile") or (to_edit and not self._offers("writeTextFile")):
            return then(None)
        try:
            name, is_in_project = self._editors_name(path)
            is_new = not os.path.lexists(name)
        except ValueError:
            return then(None)
        if not is_new and _on_disk(name) is None:
            return then(
                None
            )  # An editor might mangle what is not UTF-8 text, and a huge file is read in pages.

        def take(reply: rpc.Reply) -> None:
            match reply:
                case rpc.Result({"content": str(text)}) if text or not is_new:
                    then(None if self._is_outdated(name, text) else self._copy(name, text))
                case _:
                    then(self._copy(name, None) if is_new and is_in_project and to_edit else None)

        return self._request("fs/read_text_file", {"path": name}, take)

    def take_back(self, place: str, then: Callable[[str | None], None]) -> None:
        """Gives the editor what the tool changed. `then` gets the cause if that failed."""
        if (copy := self._copies.pop(place, None)) is None:
            return then("The run has ended.")
        try:
            text = copy.place.read_bytes().decode() if copy.text is not None or copy.place.exists() else None
            if text != copy.text:
                os.makedirs(os.path.dirname(copy.path), exist_ok=True)
        except (OSError, ValueError) as error:
            return then(f"{copy.path} was not changed: {error}")
        finally:
            _remove(copy)
        if text == copy.text:
            return then(None)

        def take(reply: rpc.Reply) -> None:
            if not isinstance(reply, rpc.Result):
                return then(f"The editor did not confirm the change to {copy.path}: {reply}")
            self._saved.pop(copy.path, None)
            if text is not None and _is_saved(copy.path, text):
                self._saved[copy.path] = hash(_plain(text))
            return then(None)

        return self._request("fs/write_text_file", {"path": copy.path, "content": text}, take)

    def discard_copies(self) -> None:
        while self._copies:
            _remove(self._copies.popitem()[1])

    def _offers(self, ability: str) -> bool:
        editor = self._context.editor
        return editor is not None and editor.capabilities.get("fs", {}).get(ability) is True

    def _request(self, method: str, params: Json, on_reply: Callable[[rpc.Reply], None]) -> None:
        assert self._context.editor
        self._context.editor.request(method, {"sessionId": self._context.session_id, **params}, on_reply)

    def _editors_name(self, path: str) -> tuple[str, bool]:
        """And whether it is in the project, which the editor may have opened through a link."""
        real = Path(os.path.realpath(self._context.cwd / path))
        for folder in (self._context.cwd, *self._context.opening.folders):
            if real.is_relative_to(root := os.path.realpath(folder)):
                return str(folder / real.relative_to(root)), True
        return str(real), False

    def _is_outdated(self, name: str, text: str) -> bool:
        """An editor takes a moment to notice that a command changed a file. An edit then would undo that."""
        if not _is_saved(name, text):
            return self._saved.get(name) == hash(_plain(text))
        if len(self._saved) >= _MOST_REMEMBERED:
            del self._saved[next(iter(self._saved))]
        self._saved[name] = hash(_plain(text))
        return False

    def _copy(self, name: str, text: str | None) -> Copy | None:
        try:
            data = None if text is None else text.encode()
            place = Path(tempfile.mkdtemp(dir=self._context.folder), os.path.basename(name))
            if data is not None:
                place.write_bytes(data)
        except (OSError, ValueError):
            return None
        copy = self._copies[str(place)] = Copy(place, name, text)
        return copy


def _on_disk(path: str) -> str | None:
    try:
        text = read_text(path, version_of(os.stat(path)))
    except OSError:
        return None
    return None if text is None or "\0" in text else text


def _plain(text: str) -> str:
    """Some editors keep these to themselves."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")


def _is_saved(path: str, text: str) -> bool:
    saved = _on_disk(path)
    return saved is not None and _plain(saved) == _plain(text)


def _remove(copy: Copy) -> None:
    shutil.rmtree(copy.place.parent, ignore_errors=True)
