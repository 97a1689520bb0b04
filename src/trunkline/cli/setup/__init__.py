"""`trunkline setup`: Trunkline's entry in a host's settings."""
