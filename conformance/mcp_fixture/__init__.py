"""The stdio server that stands behind the gateway while the official MCP suite tests it."""
