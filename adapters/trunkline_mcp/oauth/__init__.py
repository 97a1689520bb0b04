"""Credentials for remote servers. `steps`, `advice` and `login` import the SDK, which takes over a second."""
