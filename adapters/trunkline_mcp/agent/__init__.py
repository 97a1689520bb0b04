"""An engine as the MCP tool `agent`."""
