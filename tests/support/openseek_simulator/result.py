"""What a tool hands back."""

from typing import NamedTuple

_BRIEF_LENGTH = 72
_CONTENT_UNITS = 60_000


class Result(NamedTuple):
    content: str
    brief: str | None = None
    is_error: bool = False

    def clipped(self) -> "Result":
        """Cut to openseek's limits, which count the content in UTF-16 units."""
        units = self.content.encode("utf-16-le", "surrogatepass")
        content = self.content
        if len(units) > 2 * _CONTENT_UNITS:
            content = units[: 2 * _CONTENT_UNITS].decode("utf-16-le", "surrogatepass")
            # The cut must not split a pair.
            content = content if self.content.startswith(content) else content[:-1]
        brief = (self.brief or "").partition("\n")[0]
        if len(brief) > _BRIEF_LENGTH:
            brief = brief[: _BRIEF_LENGTH - 1] + "…"
        return Result(content, brief or None, self.is_error)
