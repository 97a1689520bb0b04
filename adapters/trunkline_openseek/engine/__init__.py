"""openseek as an engine."""
