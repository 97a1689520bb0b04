"""This process's stdin and stdout: taken for a protocol, or read as a terminal."""

import contextlib
import os
import select
import stat
import sys
import termios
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


def discard_stdout() -> None:
    """Once its reader has gone, so that Python's last flush does not fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


def discard_typed() -> None:
    """Drop what has been typed at the terminal and not yet read."""
    termios.tcflush(0, termios.TCIFLUSH)


def read_typed(most_bytes: int) -> bytes | None:
    """The next line from the terminal, None if there is none yet, or empty if the terminal has gone.

    It is to be polled: the loop's `add_reader` would make the terminal non-blocking, for the shell too.
    """
    return read_input(most_bytes, 0)


def read_input(most_bytes: int, wait_sec: float | None) -> bytes | None:
    """What stdin has next, None if nothing came in that time, or empty at its end."""
    try:
        return os.read(0, most_bytes) if select.select([0], [], [], wait_sec)[0] else None
    except OSError:
        return b""


def return_to_terminal() -> None:
    """Once a pipe has been read, make the terminal stdin, if we are in its foreground and write to it."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", 0) as terminal:
        if os.isatty(2) and os.tcgetpgrp(terminal.fileno()) == os.getpgrp():
            os.dup2(terminal.fileno(), 0)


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
