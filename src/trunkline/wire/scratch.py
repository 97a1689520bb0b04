"""A private folder for sockets and other passing files, removed even if the gateway is killed."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trunkline.wire.process import start_watcher

_LONGEST_PARENT_BYTES = 55  # A Unix socket's whole path must fit about 100.


@contextmanager
def scratch_folder() -> Iterator[Path]:
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_PARENT_BYTES:
        parent = "/tmp"
    folder = tempfile.mkdtemp(prefix="trunkline-", dir=parent)
    with start_watcher('rm -rf -- "$1"', folder):
        yield Path(folder)
