"""How this process was launched: in what environment, and when."""

import os
import sys
import time
from contextlib import suppress


def given_environment() -> dict[str, str]:
    """In the C locale Python adds `LC_CTYPE` to its own. Only Linux can tell what there was before."""
    try:
        with open("/proc/self/environ", "rb") as file:
            has_ctype = any(it.startswith(b"LC_CTYPE=") for it in file.read().split(b"\0"))
    except OSError:
        has_ctype = True
    return {name: value for name, value in os.environ.items() if has_ctype or name != "LC_CTYPE"}


def seconds_since_launch() -> float:
    """Only Linux tells that cheaply. Elsewhere the time spent computing is near it, on an idle machine."""
    if sys.platform == "linux":
        with suppress(OSError), open("/proc/self/stat", "rb") as file:
            ticks = int(file.read().rpartition(b")")[2].split()[19])
            return time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
    return time.process_time()
