"""Checkpoints around a session's runs, and the commands that use them: /undo, /redo and /changes."""
