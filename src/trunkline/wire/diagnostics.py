"""Picks, from all that a program prints, the few lines that say why it failed.

Help text and stack frames are left out as they arrive. Of the rest, only the edges and the lines that
sound most like a cause are kept, so memory is bounded.
"""

import copy
import re
from collections import deque
from enum import IntEnum
from itertools import islice

from msgspec import Struct, field

from trunkline.text import whole_words

_READ_BYTES = 4096
_SHOWN_CHARACTERS = 600
_FEW_LINES = 5
_LINES_AFTER_CAUSE = 2  # As under "Caused by:", or under a Rust panic's location.
_FLOOD_EDGE_LINES = 100
_BLOCK_GAP_SEC = 1  # Help and stacks are printed in one go.

# `re` compiles each at its first use. Doing so here would add 3% to every launch.
_COLOUR = r"\x1b\[[0-9;:]*[mK]"
_FRAME = r"^\s*[|+] "  # Python draws this round an exception group.
_BOX = "[\u2500-\u257f]"
_LABEL = r"(?:\w*(?:error|exception)|fatal(?: error)?|panic|critical)"
_OPENS_WITH_ERROR = rf"(?i)\W*(?:\S+: )?(?:\w+\.)*{_LABEL}(?: ?\[\w+\])?(?:[:\]]|$)"
_ERROR = (
    r"(?i:(?:error|exception|fatal|panic|critical)(?: ?\[\w+\])?[:\]])|\b(?:ERROR|FATAL|CRITICAL|ERR!)"
    r'|^npm error|panicked at|^Caused by|level"?[=:] ?"?(?:error|fatal|[56]0)'
)
_COMPLAINT = (
    r"unknown|unrecogni[sz]ed|unexpected|unsupported|unable|invalid|illegal|missing|cannot|can't"
    r"|could not|couldn't|failed|no such|not enough|too (?:many|few)"
)
_OPENS_WITH_COMPLAINT = rf"(?i)(?:\S+: )?(?:{_COMPLAINT})\b"
_TROUBLE = (
    rf"(?i)\b(?:{_COMPLAINT}|error|fatal|panic|critical|required|must|please|denied|refused|expired|unauthorized"
    r"|not (?:found|set|defined|installed|provided)|no module|already in use|out of memory)\b|(?-i:Error)"
)
_ROUTINE = r"\b(?:INFO|DEBUG|TRACE|WARN|WARNING)\b|Warning:|(?i:^\W*(?:npm )?(?:warn|info|debug))"
_USAGE = r"\s*(?:(?i:usage(?: of \S+)?:)(?!\s*[\d{])|USAGE$)"
_SECTION = (
    r"(?i)\s*(?:(?:\w+ )?(?:options|flags|commands|subcommands|examples?)|(?:positional |optional )?arguments"
    r"|available \w+):?$"
)
_OPTION = r"\s+--?\w.*?\S\s{2,}\S"
_STACK = r"\s+at \S|.*Traceback \(most recent call last\)|stack backtrace:|Require stack:"
_CARET = r"\s*\^+$"
_NOISE = (
    r"[\W\d]*$|Node\.js v\d|node:\S+:\d+$|\(Use `node |During handling of the above|The above exception was"
    r"|goroutine \d+ .*:$|[\w./*()-]+\.[\w.]+\((?:0x.*|\{.*|\.\.\.)?\)$|\t\S+\.go:\d+|created by \S+\.\S"
    r"|note: run with `RUST_|npm (?:error|ERR!)(?: \w+$|$| (?:code|syscall|errno|path) | A complete log)"
    r"|(?i:\s*(?:tip:|\(?did you mean|(?:try|run|see|use|for more)\b.*(?:--help|-h\b)))"
)


class Rank(IntEnum):
    """How much a line sounds like a cause."""

    PLAIN = 0
    WARNING = 1
    TROUBLE = 2
    ERROR = 3


class _Line(Struct, eq=False):
    number: int
    time: float
    text: str
    rank: Rank
    following: list[tuple[int, str]] = field(default_factory=list)
    is_withdrawn: bool = False


class Excerpt(Struct, frozen=True):
    lines: list[str]
    rank: Rank
    had_usage: bool


class OutputLog:
    """One stream of a program's text. Times are in seconds, on any one clock."""

    def __init__(self) -> None:
        self._unfinished = b""
        self._time = 0.0
        self._count = 0
        self._first: dict[Rank, _Line] = {}
        self._latest: dict[Rank, deque[_Line]] = {rank: deque(maxlen=2) for rank in Rank if rank}
        self._tail: deque[_Line] = deque(maxlen=_FEW_LINES)
        self._usage_time: float | None = None
        self._in_help = self._in_block = self._after_caret = False
        self._last_in_help: _Line | None = None

    def feed(self, data: bytes, time: float) -> None:
        if time - self._time > _BLOCK_GAP_SEC:
            self._in_help = self._in_block = False
            self._last_in_help = None
        self._time = time
        *ended, rest = (self._unfinished + data).replace(b"\r", b"\n").split(b"\n")
        self._unfinished = rest[: _READ_BYTES + 1]
        if len(ended) > 2 * (edge := _FLOOD_EDGE_LINES):  # A flood must not hold up the event loop.
            middle = (
                it for it in dict.fromkeys(ended[edge:-edge]) if re.search(_TROUBLE, it.decode("latin-1"))
            )
            ended[edge:-edge] = sorted(middle, key=lambda it: _rank(it.decode("latin-1")))[-edge:]
        for line in ended:
            text = re.sub(_COLOUR, "", line[:_READ_BYTES].decode(errors="replace"))
            self._take(whole_words(text, len(text) - 1) if len(line) > _READ_BYTES else text)

    def excerpt(self, since: float, *, has_ended: bool) -> Excerpt:
        """What tells most among the lines from `since` on, in the order of their printing."""
        if self._unfinished:
            whole, rest = copy.deepcopy(self), self._unfinished
            if not has_ended:  # More of its last word may come.
                text = rest.decode(errors="replace")
                whole._unfinished = whole_words(text, len(text) - 1).encode()
            whole.feed(b"\n", self._time)
            return whole.excerpt(since, has_ended=True)

        def counts(line: _Line) -> bool:
            return line.time >= since and not line.is_withdrawn

        ranked = [*self._first.values(), *(it for lines in self._latest.values() for it in lines)]
        rank = max((it.rank for it in ranked if counts(it)), default=Rank.PLAIN)
        causes = [it for it in ranked if it.rank == rank and counts(it)]
        # Where nothing is marked as an error, the cause may as well be the first line or the last.
        edges = list(self._tail)[-2:] if rank == Rank.ERROR and self._count > _FEW_LINES else [*self._tail]
        edges += [it for it in ranked if it.number == 0 and rank < Rank.ERROR]
        chosen = {it.number: it.text for it in (*causes, *edges) if counts(it)}
        chosen.update(it for cause in causes for it in cause.following)
        texts = (chosen[number] for number in sorted(chosen))
        return Excerpt(
            list(dict.fromkeys(texts)), rank, self._usage_time is not None and self._usage_time >= since
        )

    def _take(self, raw: str) -> None:
        text = re.sub(_BOX, " ", re.sub(_FRAME, "", raw)).rstrip()
        is_indented = text.startswith((" ", "\t"))
        if re.match(_USAGE, text):
            self._in_help, self._usage_time = True, self._time
            if self._count == 1 and not self._tail[0].rank and self._tail[0].text.endswith("."):
                self._withdraw(self._tail[0])  # The sentence with which a program describes itself.
        elif re.match(_SECTION, text) or re.match(_OPTION, text):
            self._in_block = True
            if self._last_in_help:  # More help follows, so that line was a description.
                self._withdraw(self._last_in_help)
        elif re.match(_STACK, text):
            self._in_help, self._in_block = False, True
        elif re.match(_CARET, text):
            if self._tail and not self._in_block:  # Node quotes the source line that threw.
                self._withdraw(self._tail[-1])
                self._after_caret = True
        elif re.match(_NOISE, text):
            pass
        elif re.match(_OPENS_WITH_ERROR, text) and not (
            is_indented and self._in_block and _is_property(text)
        ):
            self._in_help = self._in_block = False
            self._keep(text, Rank.ERROR)
        elif (self._in_help or self._in_block) and (is_indented or text.startswith("-")):
            pass
        elif not self._in_help or re.match(_OPENS_WITH_COMPLAINT, text) or re.search(_ERROR, text):
            self._in_help = self._in_block = False
            self._keep(text, Rank.ERROR if self._after_caret else _rank(text))
        elif re.search(_TROUBLE, text) and not text.endswith((".", ":")):  # Help is written in sentences.
            self._last_in_help = self._keep(text, _rank(text))

    def _withdraw(self, line: _Line) -> None:
        line.is_withdrawn = True
        for earlier in self._tail:
            earlier.following = [it for it in earlier.following if it[0] != line.number]

    def _keep(self, text: str, rank: Rank) -> _Line:
        line = _Line(self._count, self._time, whole_words(text.strip(), _SHOWN_CHARACTERS), rank)
        self._count += 1
        self._after_caret = False
        for earlier in islice(reversed(self._tail), _LINES_AFTER_CAUSE):
            if earlier.rank and not re.search(_ROUTINE, text):
                earlier.following.append((line.number, line.text))
        self._tail.append(line)
        self._first.setdefault(rank, line)
        if rank:
            self._latest[rank].append(line)
        return line


def _rank(text: str) -> Rank:
    error, routine = re.search(_ERROR, text), re.search(_ROUTINE, text)
    if error and not (routine and routine.start() < error.start()):
        return Rank.ERROR
    if error or re.search(_TROUBLE, text):
        return Rank.WARNING if routine else Rank.TROUBLE
    return Rank.PLAIN


def _is_property(text: str) -> bool:
    """Of an error that Node prints, or a line of source in a traceback, as opposed to a nested cause."""
    return "[cause]" not in text and text.strip() != "Error"
