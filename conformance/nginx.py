"""A real nginx, for the length of a test."""

import contextlib
import os
import shutil
import socket
import subprocess

from tests.support.postgres import free_port
from tests.support.world import until


@contextlib.asynccontextmanager
async def nginx(world, settings, port):
    """`settings` go into its `http` block, and make it listen on `port`."""
    assert shutil.which("nginx"), "Install nginx."
    (folder := world.root / "nginx").mkdir()
    spools = "".join(
        f"{it}_temp_path {folder};" for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    user = "user root;" if os.geteuid() == 0 else ""
    (folder / "nginx.conf").write_text(
        f"daemon off; {user} pid {folder}/pid; events {{}} http {{ access_log off; {spools}\n{settings}\n}}"
    )
    with subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as process:
        try:
            await until(lambda: _is_listening(port))
            yield
        finally:
            process.terminate()


@contextlib.asynccontextmanager
async def proxy(world, settings, origin):
    """Yields the origin of a proxy for `origin`. Its error page is a missing file, as it often is."""
    port = free_port()
    server = f"""server {{
        listen 127.0.0.1:{port};
        error_page 500 502 504 /50x.html;
        location = /50x.html {{ root {world.root}; }}
        {settings}
        location / {{ proxy_pass {origin}; proxy_http_version 1.1; proxy_buffering off; }}
    }}"""
    async with nginx(world, server, port):
        yield f"http://127.0.0.1:{port}"


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
