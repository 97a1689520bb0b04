"""Notices the files that have unsaved changes in the editor when the engine reads them there.

An editor that saves the engine's edit saves those changes too. No checkpoint from before the run has them, so
undoing the run removes them, and the user has to be told.
"""

import contextlib
import os
import stat
from collections.abc import Callable
from pathlib import Path

from trunkline.events.record import Json
from trunkline.interfaces.engine import Editor
from trunkline.store.checkpoints.survey import LARGEST_FILE_BYTES
from trunkline.wire import rpc


class WatchedEditor:
    """The `Editor` that an engine is given."""

    def __init__(self, editor: Editor, project: Path, on_unsaved: Callable[[str], None]) -> None:
        """`on_unsaved` gets a path from `project`, which has no links in it."""
        self._editor = editor
        self._project = project
        self._on_unsaved = on_unsaved

    @property
    def capabilities(self) -> Json:
        return self._editor.capabilities

    def request(self, method: str, params: Json, on_reply: Callable[[rpc.Reply], None]) -> rpc.Sent:
        def compare_first(reply: rpc.Reply) -> None:
            match params.get("path"), reply:
                case str(path), rpc.Result({"content": str(text)}):
                    is_part = params.get("line") is not None or params.get("limit") is not None
                    with contextlib.suppress(OSError, ValueError):  # It is outside the project, or no text.
                        self._compare(path, text, is_part=is_part)
            on_reply(reply)

        return self._editor.request(
            method, params, compare_first if method == "fs/read_text_file" else on_reply
        )

    def cancel(self, sent: rpc.Sent) -> None:
        self._editor.cancel(sent)

    def _compare(self, path: str, text: str, *, is_part: bool) -> None:
        file = Path(os.path.realpath(self._project / path))
        inner = str(file.relative_to(self._project))
        if (saved := _on_disk(file)) is not None:
            text, saved = _plain(text), _plain(saved)
            if not (text in saved if is_part else text == saved):
                self._on_unsaved(inner)


def _on_disk(file: Path) -> str | None:
    """None for what no checkpoint would hold."""
    try:
        status = file.stat()
    except FileNotFoundError:
        return ""
    is_kept = stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_FILE_BYTES
    return file.read_bytes().decode() if is_kept else None


def _plain(text: str) -> str:
    """Some editors keep these to themselves."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n")
