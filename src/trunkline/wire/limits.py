"""How much a peer may send, and how long it is waited for."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limits:
    max_message_bytes: int = 64 * 1024 * 1024
    max_nesting: int = 200
    max_queued_prompts: int = 32
    max_sessions: int = 1024
    server_wait_sec: float = 5
    drain_sec: float = 10
    session_idle_sec: float = 3600
