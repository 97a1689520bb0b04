"""MCP tasks for clients that have them. Each is an ordinary call, whose client comes back for the answer."""
