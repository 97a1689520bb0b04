"""When this process collects reference cycles. The Python API leaves that to its caller."""

import gc

_EVERY_SEC = 5


def collect_rarely() -> None:
    """By default, the collector goes over the heap hundreds of times at start-up, and again in each burst."""
    gc.set_threshold(200_000)


async def keep_collecting() -> None:
    """A closed session or a dead connection is a cycle, and too few of them would ever meet the threshold."""
    from asyncio import sleep  # Not every command needs it.

    await sleep(_EVERY_SEC)
    gc.collect()
    gc.freeze()  # Nearly all that is left is code, which need not be gone over again.
    while True:
        await sleep(_EVERY_SEC)
        gc.collect()
