"""The event union as JSON lines: a front and an engine."""
