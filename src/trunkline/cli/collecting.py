"""Collects garbage by the clock.

A closed session or a dead connection is a cycle, and too few of them would ever meet the threshold. But going
over a thousand open sessions stalls the loop, so a large heap is seldom gone over whole.
"""

import asyncio
import gc
import sys

_LARGE_BLOCKS = 100_000  # About 200 sessions.
_SETTLED_SEC = 3  # The first pass stalls the loop, so it waits until the first list or run is likely over.
_WHOLE_EVERY_SEC, _IF_LARGE_EVERY_SEC = 5, 60


async def keep_collecting() -> None:
    await asyncio.sleep(_SETTLED_SEC)
    gc.collect()
    gc.freeze()  # Nearly all that is left is code, which need not be gone over again.
    frozen = kept = sys.getallocatedblocks()
    age_sec = 0
    while True:
        await asyncio.sleep(1)
        age_sec, blocks = age_sec + 1, sys.getallocatedblocks()
        due_sec = _IF_LARGE_EVERY_SEC if blocks > frozen + _LARGE_BLOCKS else _WHOLE_EVERY_SEC
        if age_sec >= due_sec or blocks > 2 * kept:
            gc.collect()
            age_sec, kept = 0, sys.getallocatedblocks()
        else:
            gc.collect(1)  # Only what is new since the last time.
