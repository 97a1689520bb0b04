"""Sends HTTP requests to one server's origin, with its credentials, and to nowhere else."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping

import httpx2

from trunkline import __version__
from trunkline.hub.connection import Remote, Setback
from trunkline.hub.verdict import Reach
from trunkline_mcp.oauth.credentials import Credentials, configured_header
from trunkline_mcp.upstream.evidence import Evidence, unwelcome

_TIMEOUT = httpx2.Timeout(None, connect=10)
# Node and uvicorn close an idle connection after 5 s. A request that crossed that close would be `unknown`.
_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=4)
_MAX_REDIRECTS = 5


class HttpClient:
    def __init__(self, remote: Remote, credentials: Credentials) -> None:
        self._remote = remote
        self._credentials = credentials
        self._has_own_authorization = configured_header(remote) is not None
        # Loading the certificates takes tens of milliseconds.
        self._client = asyncio.create_task(asyncio.to_thread(self._build))

    @contextlib.asynccontextmanager
    async def send(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes | None = None,
        *,
        url: httpx2.URL | None = None,
        evidence: Evidence | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """Yields the response with its body unread. A 401 is tried once more if the token can be renewed."""
        client, evidence = await asyncio.shield(self._client), evidence or Evidence()
        may_renew, redirects = not self._has_own_authorization, 0
        while True:
            token = None if self._has_own_authorization else self._credentials.header()
            request = client.build_request(
                method,
                url or self._remote.url,
                content=body,
                headers=_encoded({**headers, "Authorization": token} if token else headers),
                extensions={"trace": evidence.trace},
            )
            async with contextlib.aclosing(await client.send(request, stream=True)) as response:
                if response.status_code == 401:
                    evidence.reach = Reach.REFUSED
                    if may_renew and await self._credentials.renew(token):
                        may_renew = False
                        continue
                elif redirects < _MAX_REDIRECTS and (target := _redirect_target(response)):
                    url, redirects = target, redirects + 1
                    continue
                yield response
                return

    def setback(self, response: httpx2.Response, reach: Reach) -> Setback:
        status, challenge = response.status_code, response.headers.get("www-authenticate")
        cure = self._credentials.cure(status, challenge) if status in (401, 403) else ""
        return unwelcome(response, reach, cure)

    async def close(self) -> None:
        with contextlib.suppress(Exception):  # If it could not be built, each request has said so.
            await (await self._client).aclose()

    def _build(self) -> httpx2.AsyncClient:
        client = httpx2.AsyncClient(
            headers={"User-Agent": f"trunkline/{__version__}"}, timeout=_TIMEOUT, limits=_POOL
        )
        client.headers.update(_encoded(dict(self._remote.headers)))
        return client


def within_origin(base: httpx2.URL, reference: str) -> httpx2.URL | None:
    """Where `reference` leads from `base`, unless that is another origin."""
    try:
        url = base.join(reference)
    except (httpx2.InvalidURL, ValueError):
        return None
    return url if (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port) else None


def _redirect_target(response: httpx2.Response) -> httpx2.URL | None:
    location = response.headers.get("location") if response.status_code in (307, 308) else None
    return within_origin(response.url, location) if location else None


def _encoded(headers: Mapping[str, str]) -> dict[bytes, bytes]:
    return {name.encode(): value.strip().encode() for name, value in headers.items()}
