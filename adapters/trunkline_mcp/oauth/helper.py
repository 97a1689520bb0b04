"""The headers that a server's `headers_helper` prints."""

import asyncio
import json
import logging
import re

from trunkline.interfaces.connection import ShellCommand
from trunkline.redaction import REDACTOR
from trunkline.wire.posix.process import SpawnError, output_of

log = logging.getLogger(__name__)

_WAIT_SEC = 10
_MAX_BYTES = 65536
_HEADER = re.compile(r"[\w!#$%&'*+.^`|~-]+\n[\t -~]*", re.ASCII)
_THE_PROTOCOLS = re.compile(r"accept|content-(type|length)|transfer-encoding|mcp-.*")


class HeadersHelper:
    def __init__(self, server: str, command: ShellCommand) -> None:
        self._server = server
        self._command = command
        self._running = asyncio.Lock()
        self._runs = 0
        self.headers: dict[str, str] = {}
        """With names in lower case."""
        self.failure: str | None = None

    @property
    def has_run(self) -> bool:
        return self._runs > 0

    async def run(self) -> None:
        """Callers at the same time share one run. After a failure the old headers stay."""
        runs, command = self._runs, self._command
        async with self._running:
            if self._runs != runs:
                return
            try:
                output = await output_of(
                    command.script, command.cwd, dict(command.env), _WAIT_SEC, _MAX_BYTES
                )
                self.headers, self.failure = _headers_in(output), None
            except SpawnError as error:
                self.failure = f"headers_helper failed: {error}. Run it in a terminal to see why"
                log.warning("server %s: its %s", self._server, self.failure)
            self._runs += 1


def _headers_in(output: bytes) -> dict[str, str]:
    try:
        printed = json.loads(output)
    except (ValueError, RecursionError):
        printed = None
    if not isinstance(printed, dict) or not all(isinstance(it, str) for it in printed.values()):
        raise SpawnError("it did not print a JSON object of strings")
    headers = {name.lower(): value.strip() for name, value in printed.items()}
    # A server may echo a token without the scheme before it.
    REDACTOR.add(it for value in headers.values() for it in (value, value.partition(" ")[2]))
    if not all(_HEADER.fullmatch(f"{name}\n{value}") for name, value in headers.items()):
        raise SpawnError("it printed a header that is not ASCII on one line, or has no valid name")
    return {name: value for name, value in headers.items() if not _THE_PROTOCOLS.fullmatch(name)}
