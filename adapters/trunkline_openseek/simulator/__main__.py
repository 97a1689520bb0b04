"""Entry point: `python -m trunkline_openseek.simulator`."""

import asyncio
import signal
import sys

from .options import FatalError, parse_options
from .server import Server


def main() -> None:
    # openseek installs no signal handlers, so an interrupt must not end the turn in good order.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(Server(parse_options(sys.argv[1:])).serve())
    except FatalError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
