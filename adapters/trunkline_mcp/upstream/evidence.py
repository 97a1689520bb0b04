"""How far one HTTP request got, and the Setback for each way in which it can fail.

No detail quotes a header, a body or more of a URL than its host: any of them may hold a secret.
"""

import os
import ssl
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import httpx2

from trunkline.hub.connection import Setback
from trunkline.hub.verdict import Reach


class Evidence:
    def __init__(self) -> None:
        self.reach = Reach.UNSENT
        self.is_final = False
        """The reach has been reported, so no more may be sent."""

    async def trace(self, event: str, info: dict[str, Any]) -> None:
        # A proxy's CONNECT is traced too, and carries nothing of ours.
        if event.endswith(".send_request_body.started") and info["request"].method == b"POST":
            if self.is_final:
                # A cancellation can be swallowed on its way up. This is what makes UNSENT a proof.
                raise httpx2.WriteError("withdrawn")
            self.reach = max(self.reach, Reach.SENT)


def broken(error: Exception, reach: Reach) -> Setback:
    """For a request that raised."""
    match error:
        case httpx2.ConnectError() | httpx2.ConnectTimeout() | httpx2.ProxyError():
            host = error.request.url.netloc.decode()
            return Setback("connect_failed", reach, f"could not connect to {host}: {_root_cause(error)}")
        case httpx2.LocalProtocolError():
            return Setback("connect_failed", reach, "a header is not legal HTTP. Correct the server's entry")
        case httpx2.InvalidURL() | httpx2.UnsupportedProtocol():
            return Setback("connect_failed", reach, "the URL is not valid HTTP. Correct the server's entry")
        case httpx2.DecodingError():
            return Setback("protocol_error", reach, "the answer could not be decompressed")
        case httpx2.TransportError():
            return Setback("connection_closed", reach, "the connection was closed or reset")
    advice = "Check the URL, and the proxy and certificate settings"
    return Setback("connect_failed", reach, f"the request failed with {type(error).__name__}. {advice}")


def unwelcome(response: httpx2.Response, reach: Reach, cure: str) -> Setback:
    """For a response that holds no answer. Whether it counts as a refusal is the caller's to say."""
    status = response.status_code
    detail = f"it answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    if status in (401, 403):
        return Setback("unauthorized", reach, f"{detail}. {cure}", status=status)
    if status == 429:
        return Setback("rate_limited", reach, detail, _retry_after(response), status)
    if response.is_redirect:
        detail += ". Only a few 307 or 308 redirects within the origin are followed: correct the URL"
    elif response.is_success:
        detail += ", with no MCP message"
    return Setback("http_error", reach, detail, status=status)


def _root_cause(error: BaseException) -> str:
    if isinstance(error, httpx2.ConnectTimeout):
        return "timed out"
    while True:
        inner = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__
        if isinstance(error, ssl.SSLError) or (inner := inner or error.__context__) is None:
            break
        error = inner
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or "the connection was closed"


def _retry_after(response: httpx2.Response) -> float | None:
    header = response.headers.get("retry-after", "")
    try:
        if header.replace(".", "", 1).isdecimal():
            return float(header)
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
