"""What outlasts a gateway: the ledger of calls, sessions' journals and grants. See docs/store.md."""
