"""The messages of ACP version 1."""
