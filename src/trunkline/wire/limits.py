"""How much one message may hold."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class MessageLimits:
    max_message_bytes: int = 64 * 1024 * 1024
    max_nesting: int = 200
