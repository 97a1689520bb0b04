"""The gateway's own progress for a call that is waiting, so that its client's timeout does not end it."""

import asyncio

from trunkline.events.record import Json
from trunkline.interfaces.connection import ProgressListener

WAITING_KEY = "trunkline/waiting"
EVERY_SEC = 1.0


def is_heartbeat(progress: Json) -> bool:
    """Such progress is no sign that a server has the call."""
    meta = progress.get("_meta")
    return isinstance(meta, dict) and WAITING_KEY in meta


class Heartbeat:
    """Reports until `stop`. The reports have no number: the front that sends them gives them one."""

    def __init__(self, listener: ProgressListener, message: str) -> None:
        self._listener = listener
        self._report = {"message": message, "_meta": {WAITING_KEY: True}}
        self._schedule()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        self._timer.cancel()

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(EVERY_SEC, self._beat)

    def _beat(self) -> None:
        self._schedule()
        self._listener.progressed(self._report)
