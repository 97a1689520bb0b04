"""A cap on how far a process's resident memory may grow."""

import contextlib
import threading

import psutil

MIB = 2**20


@contextlib.contextmanager
def growing_at_most(size, process):
    """It is sampled from a thread, since the test's own loop is busy with large messages."""
    watched, is_over = psutil.Process(process.pid), threading.Event()
    sizes = [watched.memory_info().rss]

    def sample():
        while not is_over.wait(0.01):
            sizes.append(watched.memory_info().rss)

    (sampler := threading.Thread(target=sample)).start()
    try:
        yield
    finally:
        is_over.set()
        sampler.join()
    growth = max(*sizes, watched.memory_info().rss) - sizes[0]
    print(f"resident memory grew by {growth / MIB:.0f} MiB")
    assert growth <= size
