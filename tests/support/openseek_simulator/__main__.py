"""Entry point: `python -IS tests/support/openseek_simulator`. Hundreds of tests wait for it to start."""

import gc
import os
import signal
import sys


def main() -> None:
    # openseek installs no signal handlers, so an interrupt must not end the turn in good order.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    root = os.path.abspath(f"{__file__}/../../../..")
    sys.path[0:1] = [root, f"{root}/adapters"]
    sys.modules["ssl"] = None  # asyncio can do without it.
    gc.disable()
    import asyncio

    from tests.support.openseek_simulator.options import FatalError, parse_options
    from tests.support.openseek_simulator.server import Server

    gc.freeze()
    gc.enable()
    try:
        asyncio.run(Server(parse_options(sys.argv[1:])).serve())
    except FatalError as error:
        sys.exit(f"error: {error}")
    sys.stdout.flush()
    os._exit(0)  # Without freeing every module.


main()
