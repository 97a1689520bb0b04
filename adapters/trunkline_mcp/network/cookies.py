"""Sends back the cookies that a server has set, as a load balancer needs."""

import time

import httpx2

from trunkline_mcp.network.messages import Response


class Cookies:
    """The jar takes httpx2's own messages, which are slow to make, so it is seldom asked."""

    def __init__(self) -> None:
        self._jar = httpx2.Cookies()
        self._is_empty = True
        self._asked: tuple[httpx2.URL, int] | None = None
        self._header: str | None = None

    def header_for(self, url: httpx2.URL) -> str | None:
        if self._is_empty:
            return None
        if (question := (url, int(time.time()))) != self._asked:  # The jar counts in whole seconds too.
            self._jar.set_cookie_header(bare := httpx2.Request("GET", url))
            self._asked, self._header = question, bare.headers.get("cookie")
        return self._header

    def take_from(self, response: Response) -> None:
        if "set-cookie" in response.headers:
            bare = httpx2.Request(response.request.method, response.request.url)
            headers = [it for it in response.raw_headers if it[0].lower() == b"set-cookie"]
            self._jar.extract_cookies(httpx2.Response(response.status_code, headers=headers, request=bare))
            self._is_empty, self._asked = not self._jar, None
