"""`trunkline run`."""
