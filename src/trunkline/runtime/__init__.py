"""What a gateway loads as needed: the remembered handshake, the store and the hubs, and then sessions."""
