"""The path of one call: its rate, its key, the gate, the ledger and delivery."""
