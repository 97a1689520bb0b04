"""A command's live output and exit code: in Zed's terminal card, or as text. No I/O."""

import signal

from trunkline import markdown
from trunkline.events import union as ev
from trunkline.events.record import Json
from trunkline.text import clip, inert
from trunkline_acp import cards

_TAIL_CHARS = 2000
_KEPT_CHARS = 256 * 1024
_RESET = "\x1bc"


class Terminal:
    def __init__(self, call_id: str, cwd: str) -> None:
        self.content = [{"type": "terminal", "terminalId": call_id}]
        self.meta = {"terminal_info": {"terminal_id": call_id, "cwd": cwd}}
        self._id = call_id
        self._shown: str | None = ""
        """None once it is too long to keep."""

    def output(self, text: str) -> list[Json]:
        if self._shown is not None:
            self._shown = self._shown + text if len(self._shown) < _KEPT_CHARS else None
        return [self._data(_harmless(piece)) for piece in cards.pieces(text)]

    def end(self, card: Json, end: ev.ToolEnd) -> list[Json]:
        """Live output can have gaps and is not stored, so the card ends up with the call's result."""
        whole, shown = clip(end.output_text(), cards.CONTENT_CHARS), self._shown
        if shown is not None and (whole.startswith(shown) or whole.rstrip() == shown.rstrip()):
            rest = self.output(whole[len(shown) :])
        else:
            rest = [self._data(_RESET), *self.output(whole)]
        ending: Json = {"terminal_id": self._id}
        if (code := end.exit_code) is not None:
            is_signal = -code in list(signal.Signals)
            ending |= {"signal": signal.Signals(-code).name} if is_signal else {"exit_code": code}
        return [
            *rest,
            card | {"content": self.content, "_meta": card.get("_meta", {}) | {"terminal_exit": ending}},
        ]

    def _data(self, data: str) -> Json:
        return cards.change(self._id, _meta={"terminal_output": {"terminal_id": self._id, "data": data}})


class Tails:
    """An update replaces a card's content. So only the end of the output is sent, and only now and then."""

    def __init__(self) -> None:
        self.unsent: set[str] = set()
        self._tails: dict[str, str] = {}

    def add(self, output: ev.ToolOutput) -> None:
        call_id = output.tool_call_id
        self._tails[call_id] = (self._tails.get(call_id, "") + output.delta)[-_TAIL_CHARS:]
        self.unsent.add(call_id)

    def take(self) -> list[Json]:
        unsent, self.unsent = self.unsent, set()
        return [
            cards.change(it, content=[cards.text_content(markdown.fenced(self._tails[it]))]) for it in unsent
        ]

    def forget(self, call_id: str) -> None:
        self._tails.pop(call_id, None)
        self.unsent.discard(call_id)


def _harmless(text: str) -> str:
    return "\r".join(map(inert, text.split("\r")))
