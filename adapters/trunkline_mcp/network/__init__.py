"""How an outgoing HTTP request reaches its host: through which proxy, and trusting which certificates."""
