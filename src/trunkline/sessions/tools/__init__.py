"""An engine's calls to its session's hub."""
