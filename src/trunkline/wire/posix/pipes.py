"""Lines over raw descriptors.

The event loops' own pipe transports forget their buffer when the other end dies, and with it the
answer to "was this request written?". These keep count of every byte instead.
"""

import asyncio
import fcntl
import os
import select
import sys
import termios
from collections import deque
from collections.abc import Callable
from typing import Protocol

from trunkline.wire.lines import LineSplitter, Oversized
from trunkline.wire.trace import Tap

_USUAL_PIPE_BYTES = 64 * 1024  # A larger read buffer would cost malloc a system call each time.
_LARGEST_PIPE_BYTES = 1024 * 1024
_BACKLOG_BYTES = 1024 * 1024
_MOST_UNREAD_ANSWERS = 1024


class ByteReader:
    """Hands over a descriptor's bytes as they arrive, then `b""` once. Owns the descriptor."""

    def __init__(self, fd: int, on_bytes: Callable[[bytes], None]) -> None:
        self._fd = fd
        self._on_bytes = on_bytes
        self._loop = asyncio.get_running_loop()
        self._delivering = False
        self.paused = True
        self.closed = asyncio.Event()
        os.set_blocking(fd, False)
        self.resume()

    def pause(self) -> None:
        if not self.paused:
            self.paused = True
            self._loop.remove_reader(self._fd)

    def resume(self) -> None:
        if self.paused and not self.closed.is_set():
            self.paused = False
            self._loop.add_reader(self._fd, self._read)

    def drain(self) -> None:
        """Deliver now, even while paused, all that has been written so far."""
        budget = _LARGEST_PIPE_BYTES  # A writer that never stops must not hold us here.
        while budget > 0 and (count := self._read()):
            budget -= count

    def close(self) -> None:
        if not self.closed.is_set():
            self.pause()
            self.closed.set()
            os.close(self._fd)

    def _read(self) -> int:
        if self._delivering or self.closed.is_set():
            return 0  # Reading from inside a delivery would reorder the stream.
        try:
            data = os.read(self._fd, _USUAL_PIPE_BYTES)
        except BlockingIOError:
            return 0
        except OSError:
            data = b""
        if not data:
            self.close()
        self._delivering = True
        try:
            self._on_bytes(data)
        finally:
            self._delivering = False
        return len(data)


def read_lines(
    fd: int,
    limit: int,
    on_line: Callable[[bytes | Oversized], None],
    on_end: Callable[[], None],
    tap: Tap | None = None,
) -> ByteReader:
    splitter = LineSplitter(limit)

    def split(data: bytes) -> None:
        for line in splitter.feed(data) if data else splitter.finish():
            if tap:
                tap(line if isinstance(line, bytes) else line.explain().encode())
            on_line(line)
        if not data:
            on_end()

    return ByteReader(fd, split)


class Outgoing:
    """One line given to a writer."""

    __slots__ = ("data", "text_end")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.text_end: int | None = None
        """The stream offset just past its text, newline aside. None until its first byte is written."""


class Sink(Protocol):
    """Where a peer's messages go."""

    @property
    def is_full(self) -> bool: ...

    def write(self, text: bytes) -> Outgoing: ...


class LineWriter:
    """Writes whole lines in order, and knows how far each one got. Owns the descriptor."""

    def __init__(self, fd: int, on_broken: Callable[[], None], tap: Tap | None = None) -> None:
        self._tap = tap
        self._fd = fd
        self._on_broken = on_broken
        self._loop = asyncio.get_running_loop()
        self._queue: deque[Outgoing] = deque()
        self._unfinished = memoryview(b"")
        self._backlog = 0
        self._written = 0
        self._scheduled = False
        self._accepting = True
        self._open = True
        self._has_room = asyncio.Event()
        self._idle = asyncio.Event()
        self._has_room.set()
        self._idle.set()
        os.set_blocking(fd, False)

    def write(self, text: bytes) -> Outgoing:
        if self._tap:
            self._tap(text)
        line = Outgoing(text + b"\n")
        if self._accepting:
            self._queue.append(line)
            self._backlog += len(line.data)
            if self._backlog > _BACKLOG_BYTES:
                self._has_room.clear()
            if not self._scheduled:  # Lines written in one turn of the loop share a system call.
                self._scheduled = True
                self._idle.clear()
                self._loop.call_soon(self.flush)
        return line

    def withdraw(self, line: Outgoing) -> bool:
        """Take back a line, which works only if none of it was written. A begun line is always finished."""
        if line.text_end is not None:
            return False
        if self._accepting and line.data:
            self._queue.remove(line)
            self._backlog -= len(line.data)
        line.data = b""
        return True

    @property
    def is_full(self) -> bool:
        return not self._has_room.is_set()

    async def room(self) -> None:
        await self._has_room.wait()

    async def emptied(self) -> None:
        await self._idle.wait()

    def flush(self) -> None:
        """Write as much as the descriptor takes right now."""
        if not self._accepting:
            return
        try:
            while self._unfinished or self._queue:
                self._write_some()
        except BlockingIOError:
            self._loop.add_writer(self._fd, self.flush)
        except OSError:
            self.abort()
            self._on_broken()
        else:
            self._loop.remove_writer(self._fd)
            self._scheduled = False
            self._idle.set()
        if self._backlog <= _BACKLOG_BYTES:
            self._has_room.set()

    def abort(self) -> None:
        """Write nothing more, but keep the descriptor so that `readable_bytes` can ask it."""
        if self._accepting:
            self._accepting = False
            self._loop.remove_writer(self._fd)
            self._queue.clear()
            self._unfinished = memoryview(b"")
            self._has_room.set()
            self._idle.set()

    def close(self) -> None:
        self.abort()
        if self._open:
            self._open = False
            os.close(self._fd)

    def has_no_reader(self) -> bool:
        """Whether every process that could read this pipe has closed it. A child's exit is no proof."""
        if not self._open:
            return False
        poller = select.poll()
        poller.register(self._fd, select.POLLOUT)  # Unless it is asked for something, macOS reports nothing.
        return any(flags & (select.POLLERR | select.POLLHUP) for _, flags in poller.poll(0))

    def readable_bytes(self) -> int:
        """After `abort`: the most of this stream that anyone has read or ever can."""
        if sys.platform != "linux" or not self.has_no_reader():  # Only Linux counts from the writing end.
            return self._written
        return self._written - self._bytes_in_pipe()

    @property
    def has_unread(self) -> bool:
        """Off Linux this misses what is in the pipe itself."""
        return not self._idle.is_set() or (self._open and self._bytes_in_pipe() > 0)

    def _bytes_in_pipe(self) -> int:
        return int.from_bytes(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)), sys.byteorder)

    def _write_some(self) -> None:
        if self._unfinished:
            count = os.write(self._fd, self._unfinished)
            self._unfinished = self._unfinished[count:]
        else:
            count = os.write(self._fd, self._next_batch())
            self._mark_begun(count)
        self._written += count
        self._backlog -= count

    def _next_batch(self) -> bytes:
        batch, size = [], 0
        for line in self._queue:
            batch.append(line.data)
            size += len(line.data)
            if size >= _USUAL_PIPE_BYTES:
                break
        return b"".join(batch)

    def _mark_begun(self, count: int) -> None:
        taken = 0
        while taken < count:
            line = self._queue.popleft()
            data, line.data = line.data, b""
            if taken + len(data) > count:
                self._unfinished = memoryview(data)[count - taken :]
            taken += len(data)
            line.text_end = self._written + taken - 1


class UnreadAnswers:
    """Counts the requests of a peer that does not read, since the answers to those would pile up.

    Some are let through, so that a peer that is merely behind can still cancel.
    """

    def __init__(self) -> None:
        self._count = 0

    def is_one_too_many(self, writer: Sink) -> bool:
        """To be asked once for each request, with the writer that would carry its answer."""
        self._count = self._count + 1 if writer.is_full else 0
        return self._count > _MOST_UNREAD_ANSWERS
