"""Connections to MCP servers, of either era and on any transport."""
