"""MCP in both directions: connections to servers, and the endpoint that an engine calls."""
