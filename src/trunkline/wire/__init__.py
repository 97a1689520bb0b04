"""Bytes and processes: line framing, the JSON codec, a JSON-RPC peer and supervised children."""
