"""Fits a hub into a model's context: which tools are listed, and how much of a result is given."""
