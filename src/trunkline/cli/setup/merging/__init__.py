"""The merged entry: what has to change around it, so that a host loses nothing by it."""
