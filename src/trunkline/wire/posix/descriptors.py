"""Open descriptors, and their limit. A gateway needs four for each child, and macOS allows 256 by default."""

import errno
import os
import resource
import select
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

_WANTED = (65536, 10240)  # macOS may refuse more than the second, whatever its hard limit.
_ROOM_FOR_THREADS = 64
_SPARES = 4

_usual: tuple[int, int] | None = None
"""The limit that this process was given, while it runs with a higher one."""


@contextmanager
def raised_limit() -> Iterator[None]:
    global _usual
    soft, hard = given = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _WANTED:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        if _usual is None and soft != resource.RLIM_INFINITY and allowed > soft:
            with suppress(OSError, ValueError):
                _set_limit((allowed, hard))
                _usual = given
    try:
        yield
    finally:
        if _usual:
            _usual = None
            _set_limit(given)


@contextmanager
def usual_limit() -> Iterator[Callable[[], None] | None]:
    """A child started within gets the limit that we were given, since `select` breaks past 1,024.

    Yields its `preexec_fn`. That costs a whole fork, so while there is room we lower our own limit instead.
    """
    if _usual is None:
        yield None
        return
    raised = resource.getrlimit(resource.RLIMIT_NOFILE)
    usual = min(_usual[0], raised[0]), raised[1]
    if not _has_room_under(usual[0]):
        yield partial(resource.setrlimit, resource.RLIMIT_NOFILE, usual)
        return
    _set_limit(usual)
    try:
        yield None
    finally:
        _set_limit(raised)


def current_limit() -> int | None:
    """None if there is none."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def shortage(error: BaseException) -> str | None:
    """What has run short, with the cure, if that is what `error` means."""
    match error.errno if isinstance(error, OSError) else None:
        case errno.EMFILE:
            return (
                f"the gateway has run out of file descriptors (its limit is {current_limit()}). "
                "Close some sessions, or raise `ulimit -n`"
            )
        case errno.ENFILE:
            return "the system has run out of file descriptors. Close some programs"
        case errno.EAGAIN | errno.ENOMEM:
            return "the system has run out of processes or memory. Close some programs, or raise `ulimit -u`"
    return None


def lack_of(count: int) -> str | None:
    """The `shortage`, if so many cannot be opened. What fails later may not name it: SQLite does not."""
    with ExitStack() as opened:
        try:
            for _ in range(count):
                opened.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        except OSError as error:
            return shortage(error)
    return None


class Spares:
    """A few descriptors held back, for work that must succeed when all others are taken."""

    def __init__(self) -> None:
        self._held: list[int] = []

    def hold(self) -> None:
        with suppress(OSError):
            while len(self._held) < _SPARES:
                self._held.append(os.open(os.devnull, os.O_RDONLY))

    def release(self) -> None:
        while self._held:
            os.close(self._held.pop())

    @contextmanager
    def lent(self) -> Iterator[None]:
        were_held = bool(self._held)
        self.release()
        try:
            yield
        finally:
            if were_held:
                self.hold()


def _set_limit(limit: tuple[int, int]) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, limit)


def _has_room_under(limit: int) -> bool:
    try:
        return len(os.listdir("/dev/fd")) + _ROOM_FOR_THREADS < limit
    except OSError:
        return False


def is_readable(descriptor: int) -> bool:
    """Whether a read would return at once, as it also does at the end or on a closed socket."""
    if descriptor < 0:
        return True
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(0))
