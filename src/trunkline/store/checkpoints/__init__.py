"""Copies of a project's files, in a git repository of our own, and the record of each session's runs."""
