"""Reads config files into one model."""
