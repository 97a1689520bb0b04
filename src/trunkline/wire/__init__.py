"""Bytes and processes: line framing, the JSON codec, a JSON-RPC peer and supervised children.

Everything that depends on the operating system is in this package.
"""
