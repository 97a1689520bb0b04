"""Connections to servers over HTTP."""
