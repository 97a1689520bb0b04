"""`trunkline setup HOST --wrap`: puts `trunkline wrap` before each server's command."""
