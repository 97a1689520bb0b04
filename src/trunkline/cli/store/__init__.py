"""The commands that read and tidy the store."""
