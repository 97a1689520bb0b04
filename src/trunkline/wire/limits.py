"""How much a peer may send, and how long it is waited for."""

from msgspec import Struct


class Limits(Struct, frozen=True):
    max_message_bytes: int = 64 * 1024 * 1024
    max_nesting: int = 200
    max_queued_prompts: int = 32
    max_sessions: int = 1024
    max_client_servers: int = 256
    server_wait_sec: float | None = None
    drain_sec: float = 10
    session_idle_sec: float = 3600

    @property
    def start_wait_sec(self) -> float:
        """For a server that is starting, where nothing calls for more haste."""
        return 5 if self.server_wait_sec is None else self.server_wait_sec
