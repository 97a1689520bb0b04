"""HTTP responses that came on no connection."""

import httpx2

from trunkline_mcp.network.messages import Request, Response


class _Body:
    has_arrived = True

    def __init__(self, pieces):
        self._pieces = filter(None, pieces)

    async def read(self):
        return next(self._pieces, b"")

    def release(self):
        pass


def response_of(status, pieces):
    return Response(Request("POST", httpx2.URL("http://127.0.0.1/"), {}), status, [], _Body(pieces), None)
