"""Whether a result that came after a call's verdict proves that the tool ran. No I/O."""

import re

from trunkline.events.failure import FAILURE_KEY
from trunkline.events.record import Json
from trunkline.wire import codec

# Some SDKs turn whatever a tool raises into an `isError` result, and so too the cancel that stopped it.
_ABOUT_A_CANCEL = re.compile("cancel|abort|interrupt|timeout", re.IGNORECASE)


def proves_run(result: Json, reason: str | None = None) -> bool:
    """A question, a task's handle and another gateway's verdict are not the tool's own result.

    `reason` is what the server was told with the cancel, which its error may quote and no more.
    """
    meta = result.get("_meta")
    if result.get("resultType", "complete") != "complete" or (isinstance(meta, dict) and FAILURE_KEY in meta):
        return False
    if result.get("isError"):
        content = result.get("content")
        text = codec.to_text(content)
        quotes_reason = bool(reason) and codec.to_text(reason)[1:-1] in text
        return bool(content) and not (quotes_reason or _ABOUT_A_CANCEL.search(text))
    return "content" in result or "structuredContent" in result
