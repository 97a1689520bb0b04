"""Drives `symphony stdio` as an engine."""
