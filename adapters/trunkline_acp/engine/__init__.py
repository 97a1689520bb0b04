"""Drives any ACP agent as an engine."""
