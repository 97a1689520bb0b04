"""`trunkline doctor`: checks each part, and says why one does not work."""
