"""Takes this process's stdin and stdout for a protocol."""

import contextlib
import os
import stat
import sys
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def claim_stdio() -> Iterator[tuple[int, int]]:
    """Yield descriptors for input and output, which the caller closes. A stray print goes to stderr."""
    incoming, outgoing = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout.flush()  # What a library printed on import is still buffered.

    # An event loop cannot watch a file, and a terminal must not be left non-blocking.
    copying_out = None
    if not _is_stream(incoming):
        source, (incoming, sink) = incoming, os.pipe()
        _copy_in_background(source, sink)
    if not _is_stream(outgoing):
        sink, (source, outgoing) = outgoing, os.pipe()
        copying_out = _copy_in_background(source, sink)
    yield incoming, outgoing
    if copying_out:
        copying_out.join()


def _is_stream(fd: int) -> bool:
    mode = os.fstat(fd).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)


def _copy_in_background(source: int, sink: int) -> threading.Thread:
    def copy() -> None:
        with contextlib.suppress(OSError), open(source, "rb", 0) as reader, open(sink, "wb") as writer:
            while data := reader.read(65536):
                writer.write(data)
                writer.flush()

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    return thread
