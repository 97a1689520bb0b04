"""From a server's entry to its settings: for everyone, for a named client, or in a wrap."""
