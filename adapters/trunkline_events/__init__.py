"""The event union itself as JSON lines, as a front and as an engine."""
