"""Finds tools from a model's or a person's own words."""
