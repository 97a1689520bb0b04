"""Whether traffic to a host stays on this machine."""

import ipaddress


def is_loopback(host: str) -> bool:
    """Of names, only `localhost` counts. A resolver may send any other to the network."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
