"""What an engine's own tools would do: command lines and paths, as the rules and the gate see them."""
