"""A conversation with an engine: its runs, its tools and its stored past."""
