"""Drives `openseek serve` as an engine."""
