"""A command's live output on its card: as a terminal, or as the end of the text so far. No I/O."""

import re
from typing import cast

from trunkline.events import union as ev
from trunkline.text import clip, inert, tail
from trunkline.wire.posix.signals import signal_name
from trunkline_acp.front.v1 import cards
from trunkline_acp.front.v1.card_types import Card, Content, Meta, TerminalExit
from trunkline_acp.protocol import CONTENT_CHARS, pieces

_TAIL_CHARS = 2000
_KEPT_CHARS = 256 * 1024
_RESET = "\x1bc"
_KEPT = re.compile(rf"(\r|{cards.COLOUR.pattern})")
_UNFINISHED = re.compile(r"\x1b(\[[0-9;:]{0,64})?\Z")


class Terminal:
    """A command's card, drawn as a terminal by way of Zed's keys. The engine runs the command."""

    def __init__(self, call_id: str, cwd: str) -> None:
        self.content: list[Content] = [{"type": "terminal", "terminalId": call_id}]
        self.meta: Meta = {"terminal_info": {"terminal_id": call_id, "cwd": cwd}}
        self._id = call_id
        self._shown: str | None = ""
        """None once it is too long to keep."""
        self._held = ""
        """An ending that may be the start of a colour."""

    def output(self, text: str) -> list[Card]:
        if self._shown is not None:
            self._shown = self._shown + text if len(self._shown) < _KEPT_CHARS else None
        text, self._held = self._held + text, ""
        if unfinished := _UNFINISHED.search(text, max(0, len(text) - 70)):
            text, self._held = text[: unfinished.start()], unfinished[0]
        return [self._data(piece) for piece in pieces(_harmless(text))]

    def catch_up(self, printed: str) -> list[Card]:
        """Live output can have gaps and is not stored, so the card ends up with all that was `printed`."""
        whole, shown = clip(printed, CONTENT_CHARS), self._shown
        if shown is not None and (whole.startswith(shown) or whole.rstrip() == shown.rstrip()):
            return self.output(whole[len(shown) :])
        self._held = ""
        return [self._data(_RESET), *self.output(whole)]

    def end(self, card: Card, code: int | None) -> list[Card]:
        rest = [self._data(inert(self._held))] if self._held else []
        ending: TerminalExit = {"terminal_id": self._id}
        if code is not None and not card.get("_meta", {}).get("terminal_exit"):
            if name := signal_name(-code):
                ending["signal"] = name
            else:
                ending["exit_code"] = code
        meta = card.setdefault("_meta", {})
        meta["terminal_exit"] = cast(
            TerminalExit, {**ending, **meta.get("terminal_exit", {}), "terminal_id": self._id}
        )
        return [*rest, card]

    def _data(self, data: str) -> Card:
        return cards.change(self._id, _meta={"terminal_output": {"terminal_id": self._id, "data": data}})


class Tails:
    """An update replaces a card's content. So only the end of the output is sent, and only now and then."""

    def __init__(self) -> None:
        self.unsent: set[str] = set()
        self._tails: dict[str, str] = {}

    def add(self, output: ev.ToolOutput) -> None:
        call_id = output.tool_call_id
        self._tails[call_id] = tail(self._tails.get(call_id, "") + output.delta, _TAIL_CHARS)
        self.unsent.add(call_id)

    def take(self) -> list[Card]:
        unsent, self.unsent = self.unsent, set()
        return [cards.change(it, content=[cards.output_content(self._tails[it])]) for it in unsent]

    def forget(self, call_id: str) -> None:
        self._tails.pop(call_id, None)
        self.unsent.discard(call_id)


def _harmless(text: str) -> str:
    """Colours and carriage returns act. Whatever else a terminal would act on is spelt out."""
    return "".join(it if place % 2 else inert(it) for place, it in enumerate(_KEPT.split(text)))
