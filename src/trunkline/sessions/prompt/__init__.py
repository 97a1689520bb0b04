"""What the gateway adds to a prompt, or answers in place of the engine."""
