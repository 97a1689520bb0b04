"""The operator's way into a running gateway: JSON-RPC, on a private socket or on `POST /control`."""
