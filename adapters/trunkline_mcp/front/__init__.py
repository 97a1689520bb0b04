"""Serves a hub to MCP clients of every revision, on stdio or Streamable HTTP."""
