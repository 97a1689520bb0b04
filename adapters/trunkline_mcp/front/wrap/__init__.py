"""The MCP server as `trunkline wrap` has it: one server, which is to look like itself."""
