"""Slack puts a user's token under `authed_user` in a token response, where the SDK does not look."""

import json
from collections.abc import AsyncIterator

import httpx2

_LARGEST_BYTES = 256 * 1024  # The SDK reads no more.


async def prefer_user_token(response: httpx2.Response) -> None:
    """A hook for an HTTP client's responses."""
    if response.request.method == "POST" and response.is_success:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Body(response.stream)


class _Body(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        body = bytearray()
        async for chunk in self._stream:
            body += chunk
            if len(body) >= _LARGEST_BYTES:
                break
        yield _users_part(bytes(body))

    async def aclose(self) -> None:
        await self._stream.aclose()


def _users_part(body: bytes) -> bytes:
    """A token beside it is the app's bot's, and so are the refresh token and the expiry there."""
    try:
        match json.loads(body):
            case {"authed_user": {"access_token": str(token)} as user} if token:
                return json.dumps(user).encode()
    except (ValueError, RecursionError):
        pass
    return body
