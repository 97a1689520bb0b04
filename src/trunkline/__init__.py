"""Trunkline: a protocol gateway for coding agents."""

__version__ = "0.1.0"
