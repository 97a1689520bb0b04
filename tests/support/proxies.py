"""Real proxies on loopback, and a name for loopback that does not look like one."""

import asyncio
import contextlib
import os
import socket
import ssl
import subprocess

from tests.support.world import until

NAME = "mcp.example.test"
PASSWORD = "hunter2"


class RealProxy:
    """tinyproxy for the scheme `http`, and microsocks for any other. Both demand a password."""

    def __init__(self, folder, scheme):
        self.folder, self.scheme, self._process = folder, scheme, None
        with socket.create_server(("127.0.0.1", 0)) as spare:
            self.port = spare.getsockname()[1]

    def url(self, password=PASSWORD):
        return f"{self.scheme}://ann:{password}@127.0.0.1:{self.port}"

    async def start(self, *settings):
        self.stop()
        (hosts := self.folder / "hosts").write_text(f"127.0.0.1 {NAME}\n")
        command = ["microsocks", "-i", "127.0.0.1", "-p", str(self.port), "-u", "ann", "-P", PASSWORD]
        if self.scheme == "http":
            lines = ["Listen 127.0.0.1", f"Port {self.port}", f"BasicAuth ann {PASSWORD}", *settings, ""]
            (config := self.folder / "tinyproxy.conf").write_text("\n".join(lines))
            command = ["tinyproxy", "-d", "-c", config]
        env = {"PATH": os.environ["PATH"], "LD_PRELOAD": "libnss_wrapper.so", "NSS_WRAPPER_HOSTS": str(hosts)}
        self._process = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL)
        await until(self._is_listening)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextlib.asynccontextmanager
async def behind_tls(port, certificate):
    """Yields a port that speaks TLS with a trustme certificate, and passes all on to `port`."""
    context, writers = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    certificate.configure_cert(context)

    async def copy(reader, writer):
        writers.append(writer)
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer))

    listener = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    try:
        yield listener.sockets[0].getsockname()[1]
    finally:
        listener.close()
        for writer in writers:
            writer.transport.abort()
