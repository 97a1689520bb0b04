"""Replaces known secrets, however they are spelt, in whatever is about to be stored or logged.

Each secret is registered with its spellings in URLs, JSON, string literals and HTML. `secret_finder` finds
those in text. Most values hold none, so `encode` first looks for their openings in the encoded bytes.
"""

import json
import logging
import os
import re
import string
from collections.abc import Hashable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any, TypeGuard, TypeVar

from msgspec.structs import asdict, fields, replace

from trunkline.config.secrets import secrets_in
from trunkline.events.record import HubRecord
from trunkline.secret_finder import SECRETS, SHORTEST, SecretFinder
from trunkline.wire import codec

if TYPE_CHECKING:
    from trunkline.events.validated import Record

_PLAIN = re.compile(r"[\w.-]*", re.ASCII)
_NEVER_ENCODED = string.ascii_letters + string.digits + "_.-"
# What else each escaper leaves as it is.
_LEFT_IN_URLS = (
    "~",  # Python's quote(safe="") and urlencode, and Go's QueryEscape
    "~/",  # Python's quote
    "~ +",  # SQLAlchemy's URLs
    "~!#$%&'()*+,/:;=?@[]",  # requests
    "~!'()*",  # encodeURIComponent
    "~!#$&'()*+,/:;=?@",  # encodeURI
    "*",  # URLSearchParams
    "~!$%&'()*+,",  # The password of a JavaScript URL
    "~!$%&'()*+,/:;=@[]|",  # Its path
    "~!$%&()*+,/:;=?@[\\]^`{|}",  # Its query
    "~$&+:=@",  # Go's PathEscape
    "~$&+,/:;=@",  # The path of a Go URL
    "~$&+,;=",  # Its password
)
_IN_FORMS = ("~", "*")  # These also write a space as a plus.
_GO_JSON = {ord(it): f"\\u{ord(it):04x}" for it in "<>&\u2028\u2029"}
_HTML = [
    str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", '"': double, "'": single})
    for double, single in (("&quot;", "&#x27;"), ("&quot;", "&#39;"), ("&#34;", "&#39;"))
]


def spellings(secret: str) -> set[str]:
    if _PLAIN.fullmatch(secret):
        return {secret}
    in_urls = {_percent_encoded(secret, left) for left in _LEFT_IN_URLS}
    in_urls |= {_percent_encoded(secret, f"{left} ").replace(" ", "+") for left in _IN_FORMS}
    found = {secret, *in_urls}
    for _ in range(2):  # An error often quotes a message that is JSON itself.
        found |= {quoted for it in found for quoted in _in_quotes(it)}
    found |= {_percent_encoded(it, "~") for it in in_urls}  # A URL may be another's parameter.
    return found | {" ".join(secret.split()), *map(secret.translate, _HTML)}


def _percent_encoded(text: str, left: str) -> str:
    kept = (_NEVER_ENCODED + left).encode()
    return "".join(chr(it) if it in kept else f"%{it:02X}" for it in text.encode(errors="replace"))


def _in_quotes(text: str) -> set[str]:
    in_json = json.dumps(text, ensure_ascii=False)[1:-1]
    # Python and Node escape an apostrophe or not, by what else is in the string.
    both = f'"{text}'
    literals = {repr(both)[2:-1], ascii(both)[2:-1], repr(both.encode(errors="replace"))[3:-1]}
    return {
        in_json,
        in_json.translate(_GO_JSON),
        json.dumps(text)[1:-1],
        *literals,
        *(it.replace("\\'", "'") for it in literals),
    }


MARK = "[redacted]"

_Value = TypeVar("_Value")
_SHORTEST_LINE = 16
_GENERATIONS = 3
# A password may be its server's name, and a name that changes would read as another tool.
_NAMES = {
    "server",
    "tool",
    "tool_name",
    "added",
    "removed",
    "changed",
    "RosterTool.name",
    "SessionState.tools",
    "SessionState.entry",
    "SessionState.used_by",
    "SessionState.name_key",
    "EngineState.used_by",
    "EngineState.tools",
}


class Redactor:
    def __init__(self, finder: SecretFinder | None = None) -> None:
        self._finder = finder or SecretFinder()
        self._secrets: set[str] = set()
        self._encoded_openings: set[bytes] = set()
        self._first_bytes: set[bytes] = set()
        """Of each encoded opening, all of one length."""
        self._lasting: set[str] = set()
        self._latest: dict[Hashable, list[str]] = {}

    def add(self, secrets: Iterable[str]) -> None:
        found = {it for whole in secrets for it in _with_lines(whole) if len(it) >= SHORTEST}
        self._lasting |= found
        self._learn(found)

    def rotate(self, owner: Hashable, token: str) -> None:
        """Only an owner's last few tokens are kept, or each of a team's refreshes would slow every write."""
        latest = self._latest.setdefault(owner, [])
        if token in latest or len(token) < SHORTEST:
            return
        latest.append(token)
        self._learn({token})
        if len(latest) > _GENERATIONS:
            old = latest.pop(0)
            kept = self._lasting.union(*self._latest.values())
            if old not in kept:
                self._secrets.discard(old)
                for opening in self._finder.remove(spellings(old) - kept):
                    self._encoded_openings -= _encoded(opening)
                self._first_bytes = {it[:SHORTEST] for it in self._encoded_openings}

    def _learn(self, secrets: set[str]) -> None:
        new = secrets - self._secrets
        self._secrets |= new
        written = {it for secret in new for it in spellings(secret) if len(it) >= SHORTEST}
        self._finder.add(written)
        for opening in {it[:SHORTEST] for it in written}:
            self._encoded_openings |= (encoded := _encoded(opening))
            self._first_bytes.update(it[:SHORTEST] for it in encoded)

    def may_be_in(self, encoded: bytes) -> bool:
        if len(encoded) < len(self._encoded_openings):  # Or each client's token would slow everyone's calls.
            return not self._first_bytes.isdisjoint(encoded[at : at + SHORTEST] for at in range(len(encoded)))
        for opening in self._encoded_openings:  # noqa: SIM110  A generator, or `in`, would triple the cost.
            if encoded.find(opening) >= 0:
                return True
        return False

    def text(self, text: str) -> str:
        return self._scan(text, is_whole=True)[0]

    def masked(self, text: str) -> str:
        """Like `text`, but every other character stays at its offset."""
        return self._scan(text, is_whole=True, keeps_length=True)[0]

    def text_so_far(self, text: str) -> tuple[str, str]:
        """For text that goes on: what is safe now, and an ending that may be the start of a secret."""
        return self._scan(text, is_whole=False)

    def value(self, value: _Value) -> _Value:
        """A clean copy of JSON or a record. A record's keys, names and closed vocabularies are left alone."""
        clean: Any = value
        if isinstance(value, str):
            clean = self.text(value)
        elif isinstance(value, list | tuple):
            clean = [self.value(item) for item in value]
        elif isinstance(value, dict):
            clean = {self.value(key): self.value(item) for key, item in value.items()}
        elif isinstance(value, HubRecord):
            fixed = _fixed_fields(type(value))
            clean = replace(
                value, **{key: self.value(it) for key, it in asdict(value).items() if key not in fixed}
            )
        elif _is_record(value):
            fixed = _fixed_fields(type(value))
            clean = value.model_copy(update={key: self.value(it) for key, it in value if key not in fixed})
        elif type(value) is int and self.text(str(value)) == MARK:
            clean = 0
        return clean  # type: ignore[no-any-return]

    def encode(self, value: Any) -> bytes:
        encoded = codec.encode(_wire(value))
        return codec.encode(_wire(self.value(value))) if self.may_be_in(encoded) else encoded

    def _scan(self, text: str, *, is_whole: bool, keeps_length: bool = False) -> tuple[str, str]:
        pieces: list[str] = []
        done = 0
        unfinished = iter(() if is_whole else self._finder.unfinished(text))
        held = next(unfinished, len(text))
        for start, end in self._finder.spans(text):
            if held <= start:
                break
            length = end - start
            pieces += [text[done:start], MARK.ljust(length, "*")[:length] if keeps_length else MARK]
            done = end
            while held < done:
                held = next(unfinished, len(text))
        return "".join([*pieces, text[done:held]]), text[held:]


@cache
def redact_our_log_records() -> None:
    """For a program that embeds the gateway, and so has log handlers of its own."""
    make = logging.getLogRecordFactory()

    def make_clean(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if str(record.name).startswith("trunkline"):
            record.msg, record.args = REDACTOR.text(record.getMessage()), ()
            if record.exc_info:
                record.exc_text = REDACTOR.text(logging.Formatter().formatException(record.exc_info))
                record.exc_info = None
        return record

    logging.setLogRecordFactory(make_clean)


def _encoded(text: str) -> set[bytes]:
    """The codec escapes what is not ASCII only on its slow path."""
    return {codec.encode(text)[1:-1], json.dumps(text)[1:-1].encode()}


def _with_lines(secret: str) -> list[str]:
    """A tool may number the lines of a key, or show only some."""
    lines = (line.strip() for line in secret.splitlines())
    return [secret, *(it for it in lines if len(it) >= _SHORTEST_LINE and not it.startswith("-----"))]


def _is_record(value: object) -> "TypeGuard[Record]":
    """Told without pydantic, which is too slow to import before a handshake."""
    return hasattr(value, "model_copy")


def _wire(value: Any) -> Any:
    return value.to_wire() if isinstance(value, HubRecord) or _is_record(value) else value


@cache
def _fixed_fields(model: "type[Record | HubRecord]") -> set[str]:
    if issubclass(model, HubRecord):
        types = {it.name: it.type for it in fields(model)}
    else:
        types = {name: it.annotation for name, it in model.model_fields.items()}
    return {
        name
        for name, kind in types.items()
        if "Literal[" in str(kind) or _NAMES & {name, f"{model.__name__}.{name}"}
    }


REDACTOR = Redactor(SECRETS)
"""One for the process, as its log is."""
REDACTOR.add(secrets_in(os.environ))
