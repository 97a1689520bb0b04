"""Makes an engine's events obey the laws of docs/events.md."""
