"""OAuth for remote servers. Only `steps` and `login` import the SDK, which takes over a second."""
