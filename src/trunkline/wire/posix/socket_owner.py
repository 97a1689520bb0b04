"""Asks Linux which user holds the other end of a loopback connection. See sock_diag(7)."""

import ipaddress
import os
import socket
import struct
import sys
from typing import Any

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_LOOPBACK_INTERFACE, _ANY = 1, 0xFFFFFFFF
_ESTABLISHED, _FIN_WAIT1, _FIN_WAIT2 = 1, 4, 5
# Each is a netlink header, and then an inet_diag_req_v2 or an inet_diag_msg.
_QUESTION = struct.Struct("=IHH8x BB2xI 4s16s16sIII")
_ANSWER = struct.Struct("=4xH10x xB2x 48x 12xII")


def our_user() -> int:
    return os.geteuid()


def peers_user(connected: socket.socket) -> int | None:
    """None if the system cannot say, or if the peer has closed."""
    try:
        answer = _ask(_question(connected.getpeername(), connected.getsockname()))
        connected.getpeername()  # Had this connection been reset, the answer could be about its successor.
    except OSError:
        return None
    return user_in(answer)


def can_name_peers(host: str) -> bool:
    """Tries it, since a kernel or a sandbox may lack the means."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with (
            socket.create_server((host, 0), family=family) as listener,
            socket.create_connection(listener.getsockname()[:2], timeout=5),
            listener.accept()[0] as connected,
        ):
            return peers_user(connected) == our_user()
    except OSError:
        return False


def user_in(answer: bytes) -> int | None:
    if len(answer) < _ANSWER.size:
        return None
    kind, state, user, inode = _ANSWER.unpack_from(answer)
    # A closed socket lingers with no inode, and reads as root's. Once it is gone, a listener may be named.
    is_held = inode and state in (_ESTABLISHED, _FIN_WAIT1, _FIN_WAIT2)
    return int(user) if kind == _SOCK_DIAG_BY_FAMILY and is_held else None


def _question(theirs: Any, ours: Any) -> bytes:
    source, destination = _packed(theirs[0]), _packed(ours[0])
    header = _QUESTION.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST
    family = socket.AF_INET if len(source) == 4 else socket.AF_INET6
    identity = struct.pack("!HH", theirs[1], ours[1]), source, destination, _LOOPBACK_INTERFACE, _ANY, _ANY
    return _QUESTION.pack(*header, family, socket.IPPROTO_TCP, _ANY, *identity)


def _packed(host: str) -> bytes:
    address = ipaddress.ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).packed


def _ask(question: bytes) -> bytes:
    if sys.platform != "linux":
        return b""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        kernel.send(question)
        return kernel.recv(1024, socket.MSG_DONTWAIT)  # The kernel has answered by the time `send` returns.
