"""A session's engine: which it is, its processes, what it emits, and the change to another."""
