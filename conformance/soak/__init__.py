"""The parts of `test_soak.py`: gateways on bare pipes, their load, and the judges."""
