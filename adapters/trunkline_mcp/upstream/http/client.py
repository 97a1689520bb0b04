"""Sends HTTP requests to one server's origin, with its credentials, and to nowhere else."""

import asyncio
import contextlib
from collections.abc import Mapping
from functools import cached_property

import httpx2
from multidict import CIMultiDict

from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure, Remote
from trunkline_mcp.network.client import USUAL_HEADERS, Connectors
from trunkline_mcp.network.cookies import Cookies
from trunkline_mcp.network.messages import Request, Response, basic_credentials
from trunkline_mcp.oauth.credentials import Credentials
from trunkline_mcp.upstream.http.call import PING_SEC, HttpCall
from trunkline_mcp.upstream.http.evidence import failure_for_status

_MAX_REDIRECTS = 5


class HttpClient:
    def __init__(self, remote: Remote, credentials: Credentials) -> None:
        self._remote = remote
        self._credentials = credentials
        self._post_url: httpx2.URL | None = None
        """Where redirects last led a POST that worked."""
        self._may_have_moved = False
        self._connectors, self._cookies = Connectors(), Cookies()
        self._configured = CIMultiDict(USUAL_HEADERS)
        self._configured.update(_stripped(dict(remote.headers)))
        self._last: tuple[object, Request] | None = None
        """The last request, after what it was made from. The next is most often the same."""

    async def send(
        self,
        method: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        url: httpx2.URL | None = None,
        call: HttpCall | None = None,
    ) -> Response:
        """The caller closes the response. A `call` adds its own headers, and collects the evidence.

        If a 401 or 403 brings new credentials, the request is tried again unless it may have had effects.
        A redirect may come after a call has run. So a request with effects follows none, and goes straight to
        where the others were led.
        """
        has_effects = call is not None and call.has_effects
        if call and has_effects:
            if self._may_have_moved:
                await self._follow_with_ping(call, headers, url)
            url = self._post_url or url
        may_renew, redirects = True, 0
        while True:
            credentials = await self._credentials.headers()
            common = {**credentials, **headers}
            own = {**common, **call.modern_headers} if call else common
            response = await self._send(method, url or self._url, own, body, call)
            try:
                if response.status_code in (401, 403):
                    is_refusal = not call or await self._is_refusal(response, call, common)
                    if call and is_refusal:
                        call.evidence.reach = Reach.REFUSED
                    if not (may_renew and await self._credentials.replace(response.status_code, credentials)):
                        return response
                    if not is_refusal:
                        return response
                    may_renew = False
                elif response.is_success:
                    if method == "POST" and not has_effects:
                        self._post_url, self._may_have_moved = url, False
                    return response
                elif redirects == _MAX_REDIRECTS or not (target := redirect_target(response)):
                    return response
                elif has_effects:
                    self._may_have_moved = True
                    return response
                else:
                    url, redirects = target, redirects + 1
            except BaseException:
                response.close()
                raise
            response.close()

    def attempt_failure(self, response: Response, reach: Reach) -> AttemptFailure:
        status, challenge = response.status_code, response.headers.get("www-authenticate")
        cure = self._credentials.cure(status, challenge) if status in (401, 403) else ""
        return failure_for_status(response, reach, cure)

    async def close(self) -> None:
        await self._connectors.close()

    @cached_property
    def _url(self) -> httpx2.URL:
        """Parsed at its first use, so that a wrong one fails a request."""
        return httpx2.URL(self._remote.url)

    async def _send(
        self, method: str, url: httpx2.URL, own: Mapping[str, str], body: bytes, call: HttpCall | None = None
    ) -> Response:
        response = await self._connectors.send(self._request(method, url, own), body, call)
        self._cookies.take_from(response)
        return response

    def _request(self, method: str, url: httpx2.URL, own: Mapping[str, str]) -> Request:
        cookie = self._cookies.header_for(url)
        if self._last and self._last[0] == (method, url, own, cookie):
            return self._last[1]
        headers = self._configured.copy()
        headers.update(_stripped(own))
        if login := basic_credentials(url):
            headers["Authorization"] = login
        if cookie and "cookie" not in headers:
            headers["Cookie"] = cookie
        self._last = (method, url, own, cookie), Request(method, url, headers)
        return self._last[1]

    async def _follow_with_ping(
        self, call: HttpCall, headers: Mapping[str, str], url: httpx2.URL | None
    ) -> None:
        own_headers, body = call.ping()
        with contextlib.suppress(httpx2.RequestError, TimeoutError):
            async with asyncio.timeout(PING_SEC):
                (await self.send("POST", {**headers, **own_headers}, body, url=url)).close()
                self._may_have_moved = False

    async def _is_refusal(self, response: Response, call: HttpCall, headers: Mapping[str, str]) -> bool:
        """A bare 401 or 403 may be passed on from behind a tool that ran. A ping would then be let in."""
        if not call.has_effects:
            return True
        if response.answering_proxy:  # It would turn the ping away too, and may ask for its own password.
            return "bearer" in response.headers.get("www-authenticate", "").lower()
        if "www-authenticate" in response.headers:
            return True
        own_headers, body = call.ping()
        with contextlib.suppress(httpx2.RequestError, TimeoutError):
            async with asyncio.timeout(PING_SEC):
                answer = await self._send("POST", response.request.url, {**headers, **own_headers}, body)
                answer.close()
                return answer.status_code == response.status_code
        return False


def within_origin(base: httpx2.URL, reference: str) -> httpx2.URL | None:
    """Where `reference` leads from `base`, unless that is another origin."""
    try:
        url = base.join(reference)
    except (httpx2.InvalidURL, ValueError):
        return None
    return url if (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port) else None


def redirect_target(response: Response) -> httpx2.URL | None:
    """As the official SDKs allow: with the same method, and within the origin or up to its HTTPS."""
    status = response.status_code
    keeps_method = status in (307, 308) or (status in (301, 302, 303) and response.request.method == "GET")
    if not keeps_method or "location" not in response.headers:
        return None
    url, location = response.request.url, response.headers["location"]
    upgraded = url.copy_with(scheme="https") if url.port is None else url
    return within_origin(url, location) or within_origin(upgraded, location)


def _stripped(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value.strip() for name, value in headers.items()}
