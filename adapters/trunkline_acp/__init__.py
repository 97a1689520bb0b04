"""The Agent Client Protocol (v1) front."""
