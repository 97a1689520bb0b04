"""The command that an engine runs as its MCP server: it joins stdio to the session's socket.

It runs under `python -IS`, so it imports only the standard library.
"""

import contextlib
import os
import socket
import sys
import threading


def _forward_stdin(hub: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, 65536):
            hub.sendall(data)
        hub.shutdown(socket.SHUT_WR)


def _check_owner(path: str) -> None:
    """Once the temp folder has been cleaned, anyone can put a socket at this path."""
    owner = os.lstat(os.path.dirname(path)).st_uid
    is_under_sudo = str(owner) == os.environ.get("SUDO_UID")
    if owner != os.geteuid() and not is_under_sudo:
        raise PermissionError(f"the folder of {path} belongs to another user")


def main() -> None:
    with socket.socket(socket.AF_UNIX) as hub:
        try:
            _check_owner(sys.argv[1])
            hub.connect(sys.argv[1])
        except OSError as error:
            sys.exit(f"the Trunkline session is gone: {error}")
        threading.Thread(target=_forward_stdin, args=(hub,), daemon=True).start()
        with contextlib.suppress(OSError), open(1, "wb") as stdout:
            while data := hub.recv(65536):
                stdout.write(data)
                stdout.flush()


if __name__ == "__main__":
    main()
