"""Fuzzing harnesses. Each has `SEEDS`, and a `check(data)` that raises if an invariant breaks."""

HARNESSES = ("framing", "rpc", "bodies", "config", "openseek", "symphony", "acp", "events", "rules")
