"""Edits a host's files, keeps all that the user wrote there, and can take each edit back."""
