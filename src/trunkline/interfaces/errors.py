"""The errors that a front may catch. Each message names the cause and the cure."""

from trunkline.config.errors import ConfigError

__all__ = ["AmbiguousSession", "ConfigError", "NoSuchSession", "SessionBusy", "StoreError", "WrongPlace"]


class StoreError(Exception):
    """The store cannot be used, or does not have what was asked of it."""


class NoSuchSession(StoreError):
    def __init__(self, session_id: str) -> None:
        super().__init__(f"There is no session {session_id[:100]!r}. `trunkline sessions` lists them.")


class AmbiguousSession(StoreError):
    def __init__(self, start: str) -> None:
        super().__init__(f"More than one session's id begins with {start!r}. Give more of it.")


class SessionBusy(StoreError):
    def __init__(self, session_id: str) -> None:
        super().__init__(
            f"The session {session_id} is open in another Trunkline process. Close it there first."
        )


class WrongPlace(StoreError):
    """The session exists, but not for this engine or this folder."""
