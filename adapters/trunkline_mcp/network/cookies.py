"""Sends back the cookies that a server has set, as a load balancer needs."""

import httpx2

from trunkline_mcp.network.messages import Request, Response


class Cookies:
    """The jar takes httpx2's own messages. They are slow to make, so that waits for the first cookie."""

    def __init__(self) -> None:
        self._jar: httpx2.Cookies | None = None

    def add_to(self, request: Request) -> None:
        if self._jar and "cookie" not in request.headers:
            self._jar.set_cookie_header(bare := httpx2.Request(request.method, request.url))
            if value := bare.headers.get("cookie"):
                request.headers["Cookie"] = value

    def take_from(self, response: Response) -> None:
        if "set-cookie" in response.headers:
            self._jar = self._jar or httpx2.Cookies()
            bare = httpx2.Request(response.request.method, response.request.url)
            headers = [it for it in response.raw_headers if it[0].lower() == b"set-cookie"]
            self._jar.extract_cookies(httpx2.Response(response.status_code, headers=headers, request=bare))
