"""Drives `openseek serve` as an engine. `front` stands in for it."""
