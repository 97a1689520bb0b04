"""The keys by which chained gateways know each other's messages, in more than one protocol."""

EVENT_KEY = "trunkline/event"
"""Holds what a message does not give exactly of the event that it was made from."""
HUB_KEY = "trunkline/hub"
"""Marks the MCP server that is the hub of the gateway in front."""
