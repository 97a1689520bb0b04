"""An agent's reports of its tool calls, as events. No I/O."""
