"""Bounds text that came from a user, a model or a server before it is shown.

No cut here falls inside a known secret: redaction would not know the part that is left. So text that may
reach the disk or the log is cut with these, and never with a slice.
"""

import json
import re

from trunkline.secret_finder import SECRETS

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Python counts these as printable, but they are drawn as nothing.
_BLANKS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)


def head(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: SECRETS.around(text, limit)[0]]


def tail(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[SECRETS.around(text, len(text) - limit)[1] :]


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = head(text, limit)
    return f"{kept}\n… and {len(text) - len(kept)} more characters"


def one_line(text: str, limit: int) -> str:
    line = " ".join(head(text, limit * 4).split())
    return line if len(line) <= limit and len(text) <= limit * 4 else f"{head(line, limit - 1)}…"


def whole_words(text: str, limit: int) -> str:
    """Cut only between words, which also spares a secret that is not known yet."""
    if len(text) <= limit:
        return text
    words = f"{text[: limit + 1]}.".rsplit(None, 1)  # The dot joins a word that the cut would split.
    return f"{head(text, len(words[0])) if len(words) == 2 else ''}…"


def lines_of(text: str) -> list[str]:
    """`splitlines` would also cut at a form feed, and so hide an edit that joins two lines with one."""
    return text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []


def well_formed(text: str) -> str:
    """With U+FFFD in place of each lone surrogate, which has no UTF-8 form."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def inert(text: str) -> str:
    """Spell out the characters that a terminal would act on, or could not encode."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def visible(text: str) -> str:
    """On one line, with JSON's escape for each character that cannot be seen. For a person's decision."""
    return "".join(it if it.isprintable() and not _BLANKS.match(it) else json.dumps(it)[1:-1] for it in text)
