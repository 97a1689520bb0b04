"""How far one HTTP request got, and the AttemptFailure for each way in which it can fail.

No detail here quotes a header, a body or more of a URL than its host: any of them may hold a secret.
"""

import time
from email.utils import mktime_tz, parsedate_tz

import httpx2

from trunkline.events.verdict import Reach
from trunkline.interfaces.connection import AttemptFailure
from trunkline_mcp.network.messages import BrokenOff, Response, Unreachable
from trunkline_mcp.oauth.credentials import NoLogin


class Evidence:
    def __init__(self) -> None:
        self.reach = Reach.UNSENT
        self.is_final = False
        """The reach has been reported, so no more may be sent."""

    def body_is_about_to_go(self) -> None:
        if self.is_final:
            # A cancellation can be swallowed on its way up. This is what makes UNSENT a proof.
            raise httpx2.WriteError("withdrawn")
        self.reach = max(self.reach, Reach.SENT)


def broken(error: Exception, reach: Reach) -> AttemptFailure:
    """For a request that raised."""
    match error:
        case NoLogin():
            return AttemptFailure(error.kind, reach, str(error))
        case Unreachable():
            return AttemptFailure("connect_failed", reach, str(error))
        case httpx2.LocalProtocolError():
            return AttemptFailure(
                "connect_failed", reach, "a header is not legal HTTP. Correct the server's entry"
            )
        case httpx2.InvalidURL() | httpx2.UnsupportedProtocol():
            return AttemptFailure(
                "connect_failed", reach, "the URL is not valid HTTP. Correct the server's entry"
            )
        case httpx2.DecodingError():
            return AttemptFailure("protocol_error", reach, "the answer could not be decompressed")
        case BrokenOff():
            return AttemptFailure("connection_closed", reach, str(error))
    return AttemptFailure("connect_failed", reach, f"the request failed with {type(error).__name__}")


def failure_for_status(response: Response, reach: Reach, cure: str) -> AttemptFailure:
    """For a response that holds no answer. Whether it counts as a refusal is the caller's to say."""
    status = response.status_code
    detail = f"it answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".rstrip()
    if proxy := response.answering_proxy:
        detail += f", or {proxy} did"
    if status in (401, 403):
        return AttemptFailure("unauthorized", reach, f"{detail}. {cure}", status=status)
    if status == 429:
        if (wait := _retry_after(response)) is not None:
            detail += f", with Retry-After: {round(wait, 1):g} s"
        return AttemptFailure("rate_limited", reach, detail, wait, status)
    if 300 <= status < 400:
        detail += ". Only a few 307 or 308 redirects within the origin are followed, and none for a tool call"
        detail += ": correct the URL"
    elif response.is_success:
        detail += ", with no MCP message"
    return AttemptFailure("http_error", reach, detail, status=status)


def doubt_about(status: int) -> str:
    """What to add for a status that reads like a refusal, and was not shown to be one."""
    if status not in (401, 403, 404, 429):
        return ""
    cure = ' (set "trust_429" if this server never does that)' if status == 429 else ""
    return f". A server or a proxy may also send this status after a call has run{cure}"


def _retry_after(response: Response) -> float | None:
    header = response.headers.get("retry-after", "")
    try:
        if header.replace(".", "", 1).isdecimal():
            return float(header)
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time()) if date else None
    except (ValueError, OverflowError):
        return None
