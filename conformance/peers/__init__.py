"""The real MCP hosts and ACP agents, run offline against the scripted model."""
