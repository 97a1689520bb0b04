"""The lifecycle of runs, and the interface that an engine adapter implements."""
