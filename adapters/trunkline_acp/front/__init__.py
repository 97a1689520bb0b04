"""Serves an ACP editor."""
