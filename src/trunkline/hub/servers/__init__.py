"""Keeps servers running, and reads their tools."""
